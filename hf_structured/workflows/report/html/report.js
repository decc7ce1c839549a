// The rows stay data, and only those on show become elements. Text goes in as text nodes, never as HTML.
const AT_ONCE = 50;
const [data, kind, type, search, total, list, more] =
  ["data", "kind", "type", "search", "total", "list", "more"].map((id) => document.getElementById(id));
const rows = JSON.parse(data.textContent);
let matching = [];

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// Marks nest. One that crosses the end of another goes on in a second element.
function marked(text, marks) {
  const characters = Array.from(text), line = element("div", "text");
  const waiting = [...marks].sort((a, b) => a[0] - b[0] || b[1] - a[1]);
  let done = 0;
  function fill(parent, stop) {
    while (waiting.length && (waiting[0][0] < stop || parent === line)) {
      const [start, end, label, error, score] = waiting.shift(), mark = element("mark", error);
      if (end > stop) {
        waiting.push([stop, end, label, error, score]);
        waiting.sort((a, b) => a[0] - b[0] || b[1] - a[1]);
      }
      parent.append(characters.slice(done, start).join(""), mark);
      done = start;
      fill(mark, Math.min(end, stop));
      mark.title = error;
      if (label || score !== null) mark.append(element("b", "", score === null ? label : `${label} ${score.toFixed(2)}`));
    }
    parent.append(characters.slice(done, stop).join(""));
    done = stop;
  }
  fill(line, characters.length);
  line.dir = "auto";
  return line;
}

function showMore() {
  for (const [number, lines] of matching.slice(list.children.length, list.children.length + AT_ONCE)) {
    const cells = lines.flatMap(([caption, text, marks]) =>
      [element("span", "caption", caption), marked(text ?? lines[0][1], marks)]);
    list.append(element("div", "row", element("span", "caption", `line ${number}`), ...cells));
  }
  more.hidden = list.children.length === matching.length;
}

function filter() {
  const [error, label, words] = [kind.value, type.selectedIndex ? type.value : null, search.value.toLowerCase()];
  const isWanted = (mark) => (label === null || mark[2] === label)
    && (error === "all" || (error === "errors" ? mark[3] !== "right" : mark[3] === error));
  matching = rows.filter(([, lines]) =>
    ((error === "all" && label === null) || lines.some((line) => line[2].some(isWanted)))
    && (!words || lines.some((line) => line[1]?.toLowerCase().includes(words))));
  total.value = `${matching.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  list.replaceChildren();
  showMore();
}

for (const control of [kind, type, search]) control.addEventListener("input", filter);
more.addEventListener("click", showMore);
for (const link of document.querySelectorAll("a[data-kind], a[data-type]")) {
  link.addEventListener("click", () => {
    kind.value = link.dataset.kind ?? "errors";
    type.selectedIndex = Math.max(0, [...type.options].findIndex((o, i) => i && o.value === link.dataset.type));
    filter();
  });
}
filter();
