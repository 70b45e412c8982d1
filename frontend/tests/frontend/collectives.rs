//! The spellings of replica groups, and what is wrong with bad ones.

use tpuc_frontend::{EvalOptions, ParseOptions, evaluate, parse};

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

#[test]
fn no_number_in_the_groups_leads_to_a_panic() {
    for groups in ["{{0,3},{1,4},{2,5}}", "[3,2]<=[2,3]T(1,0)", "mesh['x'=2,'y'=3] {'x'}", "mesh['x'=6] {'x':(3)2}"] {
        for (at, _) in groups.match_indices(|it: char| it.is_ascii_digit()) {
            for number in ["", "-1", "0", "7", "4294967295", "4294967296", "18446744073709551615"] {
                let damaged = format!("{}{number}{}", &groups[..at], &groups[at + 1..]);
                match parse(&gathering(&damaged, 2), "test.hlo", &ParseOptions::default()) {
                    Ok(module) => assert_eq!(evaluate(&module, &[], &EvalOptions::default()).unwrap().len(), 1),
                    Err(error) => assert_eq!(error.line(), Some(5), "{damaged}: {error}"),
                }
            }
        }
    }
}
