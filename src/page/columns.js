// The profile's columns. Each takes a profile with a `name`, and with `members` if it is that of a group.

const membersOf = (item) => item.members ?? [item];

// The Python line and the instruction of a step's main work, or the lines of a group's steps.
function placeText(item) {
  if (item.members) return firstFew(distinct(item.members.map(lineOf)), 1);
  const main = mainSourceOf(item);
  const others = item.sources.length - 1;
  return dotted(lineOf(item), others > 0 ? `${main.hlo_name} and ${grouped(others)} more` : main?.hlo_name);
}
const scopeText = (item) => firstFew(distinct(membersOf(item).map((step) => step.scope_name)), 1);

// A name may wrap after each slash or plus.
const wrappable = (path) => path.split(/(?<=[/+])/).flatMap((part) => [part, html("wbr")]);

// A group does not repeat its own name here.
function fromCell(item) {
  const unlessName = (text) => (text && text !== item.name ? wrappable(text) : []);
  return [
    html("div", { title: item.origin ?? "" }, unlessName(placeText(item))),
    html("div", {}, unlessName(scopeText(item))),
  ];
}

function nameCell(item) {
  const count = item.members?.length > 0 ? html("small", {}, counted(item.members.length, "step")) : [];
  return [html("span", {}, wrappable(item.name)), count].flat();
}

function boundCell(item) {
  const use = `${item.bound === "latency" ? "≤" : ""}${percent(item.bound_use)}`;
  return html(
    "span",
    { title: describeBound(item) },
    colourDot(item.bound),
    boundName(item.bound),
    html("small", {}, use),
  );
}

function profileColumns() {
  const share = (title, value, hue) => numberColumn(title, value, percent, { hue });
  const wait = (unit) => numberColumn(`wait.${unit}`, (item) => item.wait_cycles[unit], grouped);
  const peak = (title, key) =>
    numberColumn(title, (item) => (hasMemoryPlan(item) ? item[key] : null), bytes, {
      absence: "Memory is planned only for steps",
    });
  return [
    textColumn("kernel", (item) => item.name, { content: nameCell, kind: "name" }),
    textColumn("from", (item) => placeText(item) + scopeText(item), { content: fromCell, kind: "from" }),
    textColumn("bound by", (item) => boundName(item.bound), {
      content: boundCell,
      help: "The busiest resource, and its use",
    }),
    numberColumn("runs", (item) => item.runs ?? null, grouped),
    numberColumn("cycles", (item) => item.cycles, grouped),
    share("share", (item) => item.cycles / report.cycles, "latency"),
    numberColumn("lost", lostCycles, grouped, { help: "Cycles in which no bundle issued: delays and WAITs" }),
    numberColumn("delay", (item) => item.delay_cycles, grouped, { help: "Cycles that sit out fixed latencies" }),
    ...["dma", "mxu", "xlu", "eup"].filter((unit) => report.wait_cycles[unit] > 0).map(wait),
    share("MXU", (item) => item.mxu_use, "mxu"),
    share("vector", (item) => item.vector_use, "vector"),
    share("HBM", (item) => item.hbm_use, "hbm"),
    numberColumn("padding", (item) => (item.mxu_flops > 0 ? item.padding_waste : null), percent, {
      absence: "The MXUs are not used",
    }),
    peak("peak HBM", "peak_hbm_bytes"),
    peak("peak VMEM", "peak_vmem_bytes"),
    numberColumn("energy", (item) => item.joules, joules),
    numberColumn("power", (item) => item.watts, watts, { help: "The core's mean, its share of the idle power included" }),
  ];
}
