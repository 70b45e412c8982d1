// The picked step: the use of each resource, its loops, and its HLO beside its bundles.

// A stage is an inner loop with its prologue and epilogue. A binary of format 1 does not say what one is for.
function stagesOf(step) {
  return step.stages.map((stage, index) => ({
    ...stage,
    purpose: kernelOf(step).purposes[index] ?? "loop",
    sources: (step.code.stage_sources[index] ?? []).map((source) => step.sources[source]),
  }));
}

function showUses(step) {
  const entries = Object.entries(RESOURCES).map(([resource, name]) => {
    const attributes = { class: resource === step.bound ? "binding" : "" };
    return html("span", attributes, colourDot(resource), `${name} ${percent(step[`${resource}_use`])}`);
  });
  replaceChildren(byId("uses"), entries);
  showEnergy(byId("step-energy"), step);
}

// What each unit took of a profile's energy, the greatest first.
function showEnergy(element, profile) {
  const units = Object.entries(profile.joules_by_unit).filter(([, amount]) => amount > 0);
  const names = { ...RESOURCES, vmem: "VMEM", idle: "idle" };
  const entries = units
    .sort(([, a], [, b]) => b - a)
    .map(([unit, amount]) => html("span", {}, `${names[unit]} ${joules(amount)}`));
  replaceChildren(element, [html("span", {}, "Energy:"), entries]);
}

// Gives the element of each source.
function showSources(step) {
  const plan = (kernelOf(step)?.description ?? []).map((line) => html("div", { class: "plan" }, line));
  const elements = new Map(
    step.sources.map((source) => {
      const place = html(
        "span",
        { class: "place", title: source.python ?? "" },
        dotted(lineOf(source), `HLO line ${source.hlo_line}`),
      );
      const opName = source.op_name === null ? [] : html("span", { class: "op-name" }, source.op_name);
      // All of a Pallas kernel is one instruction, so its text would tell no two sources apart.
      const text = step.code.is_pallas ? source.hlo_name : (data.hlo[source.hlo_line] ?? source.hlo_name);
      return [source, html("div", { class: isSought(source) ? "source sought" : "source" }, text, place, opName)];
    }),
  );
  replaceChildren(byId("sources"), [plan, [...elements.values()]]);
  return elements;
}

function showTitle(step) {
  const cycles = `${grouped(step.cycles)} cycles in ${counted(step.runs, "run")}`;
  const about = step.code
    ? dotted(step.scope_name, lineOf(step), cycles)
    : dotted("the code between the steps", cycles);
  byId("kernel-title").replaceChildren(step.name, html("small", {}, about));
}

// Thousands of bundles take a while to lay out, so they are kept while the filter is typed in.
let listed = {};

// Opens on the chosen stall, or else on the slowest loop. Of the loops, those that the filter seeks come first.
function showDetail() {
  const { step, stall } = chosen;
  if (listed.step !== step || listed.stall !== stall) {
    const stages = stagesOf(step);
    listed = { step, stall, stages, landmarks: showBundles(step, stages) };
  }
  const { stages, landmarks } = listed;
  showTitle(step);
  showUses(step);
  const sourceElements = showSources(step);

  const slowestFirst = [...stages].sort((a, b) => b.cycles - a.cycles);
  const buttons = new Map(
    slowestFirst.map((stage) => {
      const label = [stage.purpose, html("small", {}, `${grouped(stage.cycles)} cycles`)];
      return [stage, button({ title: describeStage(stage, step) }, () => openStage(stage), label)];
    }),
  );
  replaceChildren(byId("loops"), [...buttons.values()]);

  function openStage(stage) {
    byId("open-loop").textContent = describeStage(stage, step);
    buttons.forEach((each, its) => each.setAttribute("aria-pressed", its === stage));
    sourceElements.forEach((element, source) => element.classList.toggle("current", stage.sources.includes(source)));
    const first = byId("sources").querySelector(".current.sought") ?? byId("sources").querySelector(".current");
    byId("sources").scrollTop = first?.offsetTop ?? 0;
    if (landmarks.has(stage)) scrollToRow(landmarks.get(stage));
  }

  byId("open-loop").textContent = "";
  byId("sources").scrollTop = 0;
  byId("bundles").parentNode.scrollTop = 0;
  const sought = slowestFirst.find((stage) => stage.sources.some(isSought));
  const opening = stall ? stages.find((stage) => holds(stage, stall.address)) : (sought ?? slowestFirst[0]);
  if (opening) openStage(opening);
  if (landmarks.has(stall)) scrollToRow(landmarks.get(stall));
}
