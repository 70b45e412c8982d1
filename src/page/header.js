// The headline figures, and a warning if the run made indices up.

function drawHeader() {
  document.title = `${report.program} on ${report.target} · tpuc`;
  byId("title").append(report.program, html("small", {}, `on ${report.target}, simulated by tpuc`));
  const share = (cycles) => percent(cycles / report.cycles);
  const teraflops = report.useful_flops / report.seconds / 1e12;
  const figures = [
    ["Time on the chip", duration(report.seconds), `${grouped(report.cycles)} cycles`],
    ["Share of the roofline", percent(report.roofline_share), `${grouped(report.roofline_cycles)} cycles at best`],
    ["MXU use", percent(report.mxu_use), `${rounded(teraflops)} useful TFLOP/s`],
    ["Vector use", percent(report.vector_use), `XLU ${percent(report.xlu_use)}, EUP ${percent(report.eup_use)}`],
    ["HBM use", percent(report.hbm_use), `${bytes(report.hbm_read_bytes)} in, ${bytes(report.hbm_write_bytes)} out`],
    [
      "Lost cycles",
      share(lostCycles(report)),
      `delays ${share(report.delay_cycles)}, WAITs ${share(waitCycles(report))}`,
    ],
    [
      report.energy_is_estimate ? "Energy, an estimate" : "Energy",
      joules(report.joules),
      `${watts(report.watts)} a core, ${watts(report.chip_watts)} a chip`,
    ],
  ];
  for (const [label, value, detail] of figures) {
    byId("figures").append(html("div", { class: "figure" }, label, html("b", {}, value), detail));
  }
  showEnergy(byId("energy"), report);
  drawMadeUpIndices();
}

function drawMadeUpIndices() {
  const places = report.made_up_indices.map((source) => {
    return `${source.hlo_name} (${lineOf(source) ?? `HLO line ${source.hlo_line}`})`;
  });
  byId("made-up").hidden = places.length === 0;
  byId("made-up-places").append(distinct(places).join(", "));
}
