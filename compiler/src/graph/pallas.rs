//! A Pallas kernel as the graph holds it: the front end's program, with a graph for each of its regions.

use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};
use tpuc_frontend::ir::kernel::{Kernel, OriginId, RegionId};

use super::{Graph, Head, SourceId, TableId};
use crate::communicator::Column;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PallasId(u32);
entity_impl!(PallasId, "pallas");

#[derive(Clone, Debug)]
pub struct Pallas {
    pub kernel: Arc<Kernel>,
    pub regions: PrimaryMap<RegionId, RegionGraph>,
    pub sources: PrimaryMap<OriginId, SourceId>,
    /// The type and the shape of each result, whether or not the graph uses it.
    pub results: Vec<Arc<Head>>,
    /// The number that the text has for each device.
    pub written_numbers: Column,
    /// The reverse, where the kernel needs it and the two differ.
    pub devices_by_number: Option<TableId>,
}

/// Its parameters and results are the region's inputs and outputs, with their dimensions in order.
#[derive(Clone, Debug)]
pub struct RegionGraph {
    pub graph: Graph,
    /// For each output that is a store, a source of its own.
    pub stores: Vec<Option<SourceId>>,
}
