//! A Pallas kernel is one node, with a node for each of its results. Each of its regions is simplified to a graph of its own.

use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap};
use itertools::Itertools;
use tpuc_frontend::census::Census;
use tpuc_frontend::ir::Type;
use tpuc_frontend::ir::kernel::{Kernel, Origin, Output, Region};
use tpuc_isa::Source;
use tpuc_tensor::ElementType::U32;

use super::array::{Array, plane_type};
use super::{Arrays, Lowering, accuracy};
use crate::Error;
use crate::graph::map::squeezed;
use crate::graph::{Collective, Head, Op, Pallas, Pattern, Port, RegionGraph, SourceId};

impl Lowering<'_> {
    pub fn pallas(&self, kernel: &Arc<Kernel>, operands: &[Array], result: &Type) -> Result<Arrays, Error> {
        let call = self.source.get();
        let sources: PrimaryMap<_, _> =
            kernel.origins.values().map(|origin| self.source_within(call, origin)).collect();
        let regions = kernel.regions.values().map(|region| self.region(kernel, region, call)).try_collect()?;
        let shapes = result.arrays().into_iter().map(|array| &array.shape).collect_vec();
        let head =
            |&shape: &&tpuc_tensor::Shape| Head::new(Op::Undefined, plane_type(shape.element), &squeezed(&shape.dims));

        let devices = self.module.devices.count();
        let numbers = self.module.written_numbers.clone().unwrap_or_else(|| (0..devices as u32).collect());
        let by_number = (0..devices as u32).sorted_by_key(|&device| numbers[device as usize]).collect_vec();
        let is_needed = kernel.communicates && !by_number.is_sorted();
        let id = {
            let mut interface = self.interface.borrow_mut();
            let devices_by_number = is_needed.then(|| interface.tables.push(by_number));
            let (results, written_numbers) =
                (shapes.iter().map(head).collect(), numbers.iter().map(|&it| it as i32).collect());
            interface.pallas.push(Pallas {
                kernel: kernel.clone(),
                regions,
                sources,
                results,
                written_numbers,
                devices_by_number,
            })
        };

        // The token comes first, and keeps the kernels that have side effects alive and in order.
        let token = if kernel.has_side_effect { self.token() } else { self.filled(U32, 0, &[]) };
        let inputs = std::iter::once(&token).chain(operands).map(Array::value).collect_vec();
        let ran = self.collective_node(Pattern::Pallas(id), &inputs, &[]);
        if kernel.has_side_effect {
            self.set_token(token.with(U32, [ran]));
        }
        let output = |(index, shape): (usize, &tpuc_tensor::Shape)| {
            let (within, branch) = (self.enclosing_loop.get(), self.enclosing_branch.get());
            let op = Op::Collective(Arc::new(Collective { pattern: Pattern::Output(index), within, branch }));
            self.array(shape.element, &shape.dims, |_, ty, dims| self.node_of(op.clone(), ty, dims, &[ran]))
        };
        Ok(shapes.into_iter().enumerate().map(output).collect())
    }

    fn source_within(&self, call: SourceId, origin: &Origin) -> SourceId {
        let interface = &mut *self.interface.borrow_mut();
        let of_the_call = interface.sources[call].clone();
        let python = origin.line.as_ref().map(|line| format!("{}:{}", line.file, line.line));
        let op_name = origin.op_name(of_the_call.op_name.as_deref());
        let source = interface.sources.push(Source { python: python.or(of_the_call.python), op_name, ..of_the_call });
        (interface.calls[source], interface.opcodes[source]) = (Some(call), "custom-call");
        interface.kernel_work[source] = Some(Default::default());
        source
    }

    /// The region's own lowering borrows the interface, so that sources and tables are numbered once for all.
    fn region(&self, kernel: &Kernel, region: &Region, call: SourceId) -> Result<RegionGraph, Error> {
        let (module, mut interface) = (&region.module, self.interface.take());
        let (first_source, census) =
            (interface.sources.len(), std::mem::replace(&mut interface.census, Census::of(module)));
        let lowering = Lowering { is_a_region: true, ..Lowering::new(module, self.target, self.options, interface) };
        let parameter = |(index, &id)| {
            lowering.enter(module.entry, id);
            let shape = module.entry()[id].ty.shape().expect("a region takes arrays");
            let op = Op::Parameter(Port { index, plane: 0 });
            vec![lowering.array(shape.element, &shape.dims, |_, ty, dims| lowering.node_of(op.clone(), ty, dims, &[]))]
        };
        let outputs =
            lowering.call(module.entry, module.entry().parameters.iter().enumerate().map(parameter).collect())?;
        let results = outputs.iter().enumerate().map(|(index, output)| (Port { index, plane: 0 }, output.value()));
        let mut graph = lowering.builder.finish(results.collect());
        accuracy::choose_in_a_kernel(&mut graph);

        let mut interface = lowering.interface.into_inner();
        let own_census = std::mem::replace(&mut interface.census, census);
        for source in (first_source..interface.sources.len()).map(SourceId::new) {
            interface.kernel_work[source] = interface.visits[source].take().map(|visit| own_census.work(visit));
            interface.calls[source] = Some(call);
        }
        self.interface.replace(interface);
        let store = |output: &Output| match output {
            Output::Store(_, origin) => Some(self.source_within(call, &kernel.origins[*origin])),
            Output::Variable(_) => None,
        };
        Ok(RegionGraph { graph, stores: region.outputs.iter().map(store).collect() })
    }
}
