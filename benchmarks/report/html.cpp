#include <cstring>

#include "benchmarks/report/cells.hpp"
#include "benchmarks/report/plot.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

constexpr const char* kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Fallow benchmark</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2024; background: #fff; max-width: 1200px; margin: 2em auto; padding: 0 1em }
h2 { margin: 1.8em 0 .2em; border-bottom: 1px solid #ccd }
nav a { margin-right: .6em }
.note { background: #fff6dd; border-left: 4px solid #e69f00; padding: .4em .8em; margin: .4em 0; white-space: pre-wrap }
.plots { display: flex; flex-wrap: wrap; gap: 1em 2em }
figure { margin: 0; max-width: 100% }
figcaption { font-weight: 600; font-size: 14px }
svg { max-width: 100%; font-size: 12px; fill: #444 }
.grid { stroke: #e4e6ea }
details { overflow-x: auto; margin-top: .6em }
summary { cursor: pointer }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 2px 7px; text-align: left; vertical-align: top; border-bottom: 1px solid #e4e6ea }
.number { text-align: right; white-space: nowrap }
</style>
<h1>Fallow benchmark</h1>
)";

std::string with_signs(const std::string& text) {
  std::string shown = escaped(text);
  for (const auto& [plain, sign] : {std::pair("+-", "±"), std::pair(" us ", " µs ")}) {
    for (std::size_t at = 0; (at = shown.find(plain)) != std::string::npos;)
      shown.replace(at, std::strlen(plain), sign);
  }
  return shown;
}

std::string table_of(const Cells& cells, const char* title, bool is_open) {
  std::string html =
      fmt::format("<details{}><summary>{}</summary><table>", is_open ? " open" : "", title);
  for (const auto& row : cells) {
    const bool is_head = &row == &cells.front();
    html += "<tr>";
    for (std::size_t i = 0; i < row.size(); ++i) {
      const bool is_number = cells.front()[i].starts_with('>');
      html += fmt::format(
          "<{0}{1}>{2}</{0}>", is_head ? "th" : "td", is_number ? R"( class="number")" : "",
          is_number ? with_signs(row[i].substr(is_head ? 1 : 0) + " ") : escaped(row[i]));
    }
    html += "</tr>\n";
  }
  return html + "</table></details>\n";
}

Cells machines_of(const Report& report) {
  Cells cells{{"", "Client"}};
  std::map<std::string, std::vector<std::string>> rows;
  const auto add = [&](const Facts& facts) {
    for (const auto& [name, value] : facts) {
      rows[name].resize(cells.front().size());
      rows[name].front() = name;
      rows[name].back() = value;
    }
  };
  add(report.client);
  add(report.versions);
  for (const auto& [node, facts] : report.nodes) {
    cells.front().push_back("Node " + node);
    add(facts);
  }
  for (auto& [name, row] : rows) {
    row.resize(cells.front().size());
    cells.push_back(std::move(row));
  }
  return cells;
}

std::string note(const std::string& text) {
  return fmt::format("<p class=\"note\">{}</p>\n", escaped(text));
}

}  // namespace

std::string as_html(const Report& report) {
  constexpr std::size_t kLongestOpenTable = 24;
  std::string html = kHead;
  html += fmt::format("<p><code>{}</code>, {}. {}</p>\n<nav>", escaped(report.command),
                      escaped(report.date), with_signs(kHowToRead));
  for (const Chapter& chapter : report.chapters)
    html += fmt::format("<a href=\"#{0}\">{0}</a> ", chapter.name);
  html += "<a href=\"#machines\">machines</a></nav>\n";
  for (const std::string& caution : report.cautions()) html += note("Note: " + caution);
  for (const auto& [what, why] : report.failed)
    html += note(fmt::format("{} failed: {}", what, why));
  for (const auto& [what, why] : report.skipped)
    html += note(fmt::format("{} was not measured: {}", what, why));
  for (const Chapter& chapter : report.chapters) {
    html += fmt::format("<h2 id=\"{0}\">{0}</h2>\n<p>{1}</p>\n<div class=\"plots\">{2}</div>\n",
                        chapter.name, escaped(chapter.method), join(plots_of(chapter), "\n"));
    html += table_of(cells_of(chapter), "Figures", chapter.results.size() <= kLongestOpenTable);
  }
  return html + "<h2 id=\"machines\">machines</h2>\n" +
         table_of(machines_of(report), "Hardware and versions", true) + "</html>\n";
}

}  // namespace fallow::bench
