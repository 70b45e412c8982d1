// The page put together.

// The slowest kernel that the filter lets through, or failing that the slowest of any other code.
function slowestMatch() {
  const matches = [...chosen.matches];
  const kernels = matches.filter((step) => step.kernel !== null);
  return greatest(kernels.length > 0 ? kernels : matches, (step) => step.cycles);
}

// Keeps the pick while it matches.
function applyFilter() {
  filterBy(byId("filter").value);
  pick(chosen.matches.has(chosen.step) ? chosen.step : (slowestMatch() ?? chosen.step));
}

drawHeader();
drawRoofline();
drawTimeline();
drawSlice();
drawProfile();
drawStalls();
pickListeners.push(showDetail);
byId("filter").addEventListener("input", applyFilter);
applyFilter();
