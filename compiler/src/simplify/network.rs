//! Builds networks: elementwise work on all the elements along one short axis at once.

use std::sync::Arc;

use itertools::Itertools;

use super::array::{Array, planes_of, regrouped};
use super::movement::core_map;
use super::{Arrays, Lowering};
use crate::graph::map::{Map, squeezed};
use crate::graph::{Network, Op};

impl Lowering<'_> {
    /// `wiring` takes the operands' scalars at each position along `axis`, and gives the results' likewise. `map` says
    /// where each position of the operands goes in results of `dims`. Some later axis must be longer than 1.
    pub fn through_network(
        &self,
        operands: &[Array],
        axis: usize,
        (map, dims): (&Map, &[usize]),
        wiring: impl FnOnce(Vec<Arrays>) -> Vec<Arrays>,
    ) -> Arrays {
        let (sizes, types) = (&operands[0].dims, operands.iter().map(|operand| operand.ty).collect_vec());
        let mut result_types = Vec::new();
        let traced = self.traced(&types.repeat(sizes[axis]), |scalars| {
            let results = wiring(scalars.chunks(operands.len()).map(<[Array]>::to_vec).collect());
            result_types.extend(results[0].iter().map(|result| result.ty));
            Ok(results.concat())
        });
        let formula = traced.expect("a wiring is elementwise").formula;
        let results = formula.outputs.len() / sizes[axis];
        let network =
            Arc::new(Network { formula, axis: squeezed(&sizes[..axis]).len(), map: core_map(map, dims, sizes) });
        let plane = |result: usize| {
            let op = Op::Network { network: network.clone(), result };
            self.node_of(op, network.formula.output_type(result), &squeezed(dims), &planes_of(operands))
        };
        regrouped(result_types.into_iter().map(|ty| (ty, dims)), (0..results).map(plane))
    }
}
