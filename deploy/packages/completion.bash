# shellcheck shell=bash
# Each program lists its own commands and options. Where it has none, bash offers file names.
_fallow() {
  mapfile -t COMPREPLY < <("$1" --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _fallow fallow fallow-bench fallow-executor fallow-manager
