//! Writes what the two cores of a device do to share a launch.

use itertools::Itertools;

use super::Builder;
use crate::kernel::{Action, Dma, Expr, RefId, Statement, StepId};
use crate::nest::{Nest, Sibling};

impl Builder<'_> {
    pub(super) fn sibling(&mut self, nest: &Nest, sibling: Sibling, step: Option<StepId>) -> Vec<Statement> {
        let reads = nest.reads().map(|buffer| self.buffer(buffer)).collect_vec();
        let writes = nest.writes().map(|buffer| self.buffer(buffer)).collect_vec();
        let [may_begin, has_ended] = self.sibling_semaphores();
        let notify = |semaphore, core: i32| Action::Notify { semaphore, core: core.into(), count: 1.into() };
        let wait = |semaphore, what: &str| Action::Await { semaphore, count: 1.into(), what: what.to_owned() };
        // Between its launches, the second core knows nothing of what the first does to their operands.
        let of_the_first = Action::Fence { reads: Vec::new(), writes: [&reads[..], &writes].concat() };
        let actions = match sibling {
            Sibling::Fork => vec![Action::Fence { reads, writes }, notify(may_begin, 1)],
            Sibling::Join => vec![wait(has_ended, "the second core to end"), Action::Fence { reads, writes }],
            Sibling::Begin => vec![wait(may_begin, "the first core to let it begin"), of_the_first],
            Sibling::End => vec![of_the_first, notify(has_ended, -1)],
            Sibling::Which => {
                let (result, value) = (writes[0], Expr::load(writes[0].at(0)) % self.cores_per_device);
                let locate = Statement::Remote { actions: vec![Action::Locate { result }], step: None };
                return vec![locate, Statement::Set { result, value, step }];
            }
            Sibling::Pass => return self.pass(reads[0], writes[0], step),
        };
        vec![Statement::Remote { actions, step }]
    }

    fn sibling_semaphores(&mut self) -> [RefId; 2] {
        let semaphores = self.siblings.unwrap_or_else(|| [(); 2].map(|()| self.dedicated_semaphores(1)));
        *self.siblings.insert(semaphores)
    }

    fn pass(&mut self, from: RefId, to: RefId, step: Option<StepId>) -> Vec<Statement> {
        let semaphore = self.semaphore();
        let dma = Dma { source: from.at(0), destination: to.at(0), dimensions: Vec::new(), semaphore: semaphore.at(0) };
        let wait = Action::Await { semaphore, count: 1.into(), what: "a scalar to pass between the cores".to_owned() };
        vec![Statement::Start(dma), Statement::Remote { actions: vec![wait], step }]
    }
}
