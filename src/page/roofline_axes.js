// The frame of the roofline plot: its logarithmic axes, and the roofs.
//
// The MXUs and the vector unit share one plot, as an operation is a FLOP for the one and an element for the other, and
// HBM's slope is the same for both. A logarithm has no place for 0, so kernels with no traffic lie in a gutter on the
// right, and those with no arithmetic on a strip below.

const PLOT = { width: 440, height: 326, left: 46, right: 392, gutter: 420, top: 8, bottom: 240, strip: 290 };

const teraPerSecond = (perCycle) => perCycle / secondsPerCycle / 1e12;
// HBM's, in TB/s.
const bandwidth = teraPerSecond(report.hbm_bytes_per_cycle);

const plotLabel = (x, y, anchor, text, more = {}) => svg("text", { x, y, "text-anchor": anchor, ...more }, text);
const plotRule = (x1, y1, x2, y2) => svg("line", { class: "grid", x1, y1, x2, y2 });

// Maps the powers of ten from `low` to `high` to the pixels from `first` to `last`.
function logScale(low, high, first, last) {
  const at = (value) => first + ((Math.log10(value) - low) / (high - low)) * (last - first);
  const stride = Math.ceil((high - low) / 7);
  const ticks = [];
  for (let power = low; power <= high; power += stride) ticks.push(10 ** power);
  return { at, ticks, least: 10 ** low };
}

// Scales that hold the roofs' ridges and every point.
function rooflineScales(roofs, points) {
  // With room for a dot above the axis.
  const lowest = (values) => Math.floor(Math.log10(greatest(values, (value) => -value)) - 0.15);
  const highest = (values) => Math.log10(greatest(values, (value) => value));
  const ridges = roofs.map((roof) => roof.speed / bandwidth);
  const intensities = [...ridges.flatMap((ridge) => [ridge / 2, ridge * 6]), ...points.map((point) => point.intensity)];
  const speeds = [...roofs.flatMap((roof) => [roof.speed, roof.speed / 2]), ...points.map((point) => point.speed)];
  const finite = intensities.filter(Number.isFinite);
  const headroom = 0.1 * (highest(speeds) - lowest(speeds));
  return {
    x: logScale(lowest(finite), highest(finite) + 0.2, PLOT.left, PLOT.right),
    y: logScale(lowest(speeds), highest(speeds) + headroom, PLOT.bottom, PLOT.top),
  };
}

function drawGrid(plot, { x, y }) {
  const { left, right, gutter, top, bottom, strip } = PLOT;
  const tickText = (value) => (value < 1e-3 || value > 1e4 ? value.toExponential(0) : rounded(value));
  for (const tick of x.ticks) {
    plot.append(
      plotRule(x.at(tick), top, x.at(tick), bottom),
      plotLabel(x.at(tick), bottom + 14, "middle", tickText(tick)),
    );
  }
  for (const tick of y.ticks) {
    plot.append(
      plotRule(left, y.at(tick), right, y.at(tick)),
      plotLabel(left - 5, y.at(tick) + 4, "end", tickText(tick)),
    );
  }
  plot.append(
    plotLabel((left + right) / 2, bottom + 29, "middle", "useful operations per byte of HBM traffic"),
    plotLabel(-(top + bottom) / 2, 10, "middle", "trillion useful operations a second", { transform: "rotate(-90)" }),
    plotRule(gutter, top, gutter, bottom),
    plotLabel(gutter, bottom + 14, "middle", "no"),
    plotLabel(gutter, bottom + 26, "middle", "traffic"),
    plotRule(left, strip, right, strip),
    plotLabel(left, strip + 26, "middle", "0%"),
    plotLabel((left + right) / 2, strip + 26, "middle", "kernels with no arithmetic, by their use of HBM"),
    plotLabel(right, strip + 26, "middle", "100%"),
  );
}

function drawRoofs(plot, { x, y }, roofs) {
  const foot = Math.max(x.least, y.least / bandwidth);
  const [footX, footY] = [x.at(foot), y.at(foot * bandwidth)];
  for (const { name, speed } of roofs) {
    const points = [footX, footY, x.at(speed / bandwidth), y.at(speed), PLOT.gutter + 10, y.at(speed)].join(" ");
    plot.append(
      svg("polyline", { class: "roof", points }),
      plotLabel(x.at(speed / bandwidth) - 8, y.at(speed) - 3, "end", `${name}: ${rounded(speed)}`, {
        class: "roof-name",
      }),
    );
  }
}
