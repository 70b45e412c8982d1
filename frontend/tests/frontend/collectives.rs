//! The spellings of replica groups, and what is wrong with bad ones.

use tpuc_frontend::{EvalOptions, evaluate};

use crate::{assert_refused, entry, module};

/// Each device gathers the numbers of its group.
fn gathering(groups: &str, size: usize) -> String {
    let body = format!(
        "own = u32[] partition-id()\nx = u32[1] reshape(own)\n\
         y = u32[{size}] all-gather(x), channel_id=1, use_global_device_ids=true, dimensions={{0}}, replica_groups={groups}"
    );
    format!("HloModule m, num_partitions=6\n{}", entry(&body))
}

#[test]
fn groups_mean_the_same_in_each_spelling() {
    let columns = [0, 3, 1, 4, 2, 5, 0, 3, 1, 4, 2, 5];
    for groups in ["{{0,3},{1,4},{2,5}}", "[3,2]<=[2,3]T(1,0)", "mesh['x'=2,'y'=3] {'x'}"] {
        let results = evaluate(&module(&gathering(groups, 2)), &[], &EvalOptions::default()).unwrap();
        assert_eq!(results[0].as_slice::<u32>(), columns, "{groups}");
    }
}

#[test]
fn bad_groups_are_refused_at_their_line() {
    for groups in
        ["{{0,3},{1,4},{2,6}}", "{{0,3},{1,4},{2,2}}", "{{0,3},{1,4,5},{2}}", "[3,2]<=[7]", "mesh['x'=6] {'z'}"]
    {
        assert_eq!(assert_refused(&gathering(groups, 2), "").line(), Some(5), "{groups}");
    }
}
