//! The time of a contraction on the MXUs.

use tpuc_isa::{MxuInput, Target};

/// The cycles in which an MXU takes a tile of weights.
pub fn weight_cycles(input: MxuInput, is_transposed: bool, target: &Target) -> f64 {
    let interval = if is_transposed { target.mxu_transposed_weight_interval } else { target.mxu_weight_interval };
    f64::from(target.mxu_pushes_per_tile(input) * interval)
}

/// The cycles in which an MXU takes so many groups of rows, a group being what one vreg holds.
pub fn row_cycles(groups: f64, input: MxuInput, target: &Target) -> f64 {
    groups * f64::from(target.mxu_pushes_per_group(input) * target.mxu_row_interval(input))
}

/// For so many tiles of weights with so many rows through each, if all the MXUs are kept busy. The next tile loads
/// while rows stream, so the slower of the two counts.
pub fn mxu_cycles(tiles: f64, rows: f64, input: MxuInput, is_transposed: bool, target: &Target) -> f64 {
    let groups = (rows / f64::from(input.rows_per_vreg())).ceil();
    let each = row_cycles(groups, input, target).max(weight_cycles(input, is_transposed, target));
    tiles * each / f64::from(target.mxus)
}
