# Man pages and completion, made from the programs' own help and from the sample configs.
set(man ${PROJECT_BINARY_DIR}/man)
file(MAKE_DIRECTORY ${man})

set(programs fallow fallow-agent fallow-executor fallow-hook fallow-image fallow-manager fallow-wasm)
if(TARGET fallow-bench)
  list(APPEND programs fallow-bench)
endif()
foreach(program ${programs})
  add_custom_command(OUTPUT ${man}/${program}.1 DEPENDS ${program} VERBATIM
                     COMMAND ${program} --man-page > ${man}/${program}.1)
  list(APPEND pages ${man}/${program}.1)
endforeach()
add_custom_target(man_pages ALL DEPENDS ${pages})
install(FILES ${pages} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)

foreach(name client executor manager)
  set(sample ${PROJECT_SOURCE_DIR}/config/${name}.toml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sample})
  file(READ ${sample} text)
  string(REPLACE "\\" "\\e" text "\n${text}")
  string(REPLACE "-" "\\-" text "${text}")
  string(REPLACE "'" "\\(aq" text "${text}")
  string(REPLACE "`" "\\(ga" text "${text}")
  string(REGEX REPLACE "\n#  +([^\n]*)" "\n.br\n\\\\&\\1" text "${text}")
  string(REGEX REPLACE "\n(\\[[a-z]+\\])" "\n.SS \\1" text "${text}")
  string(REGEX REPLACE "\n#?([a-z_]+ = [^\n]*)" "\n.br\n\\\\fB\\1\\\\fR" text "${text}")
  string(REPLACE "\n# " "\n\\&" text "${text}")
  string(REPLACE "\n\n" "\n.PP\n" text "${text}")
  configure_file(cmake/config.5.in ${man}/fallow-${name}.toml.5 @ONLY)
  install(FILES ${man}/fallow-${name}.toml.5 DESTINATION ${CMAKE_INSTALL_MANDIR}/man5)
endforeach()

# bash looks for a command's completion under that command's name.
list(REMOVE_ITEM programs fallow-agent fallow-hook fallow-image)
foreach(program ${programs})
  install(FILES deploy/packages/completion.bash RENAME ${program}
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endforeach()
