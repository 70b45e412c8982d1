//! Which of its two forms a function gets.

use tpuc::{Options, Target};

use crate::module;

const CALLEES: &str = "
    add {
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT sum = f32[] add(a, b)
    }
    negated {
      a = f32[128,128] parameter(0)
      ROOT b = f32[128,128] negate(a)
    }
    same {
      ROOT a = f32[128,128] parameter(0)
    }
    goes_on {
      state = (s32[], f32[128,128], f32[128,128]) parameter(0)
      count = s32[] get-tuple-element(state), index=0
      limit = s32[] constant(100)
      ROOT more = pred[] compare(count, limit), direction=LT
    }
    passes_on {
      state = (s32[], f32[128,128], f32[128,128]) parameter(0)
      count = s32[] get-tuple-element(state), index=0
      first = f32[128,128] get-tuple-element(state), index=1
      twice = s32[] add(count, count)
      halved = f32[128,128] sqrt(first)
      ROOT next = (s32[], f32[128,128], f32[128,128]) tuple(twice, halved, first)
    }";

/// Whether the exponential `e` is precise, given what is made of it.
fn is_precise(uses: &str) -> bool {
    let hlo = format!(
        "{CALLEES}
        ENTRY main {{
          x = f32[128,128] parameter(0)
          n = s32[] parameter(1)
          e = f32[128,128] exponential(x)
          {uses}
        }}"
    );
    let graph = module(&hlo).emit("simplified", &Target::load("v5e").unwrap(), &Options::default()).unwrap();
    graph.contains("precise-exponential")
}

#[test]
fn a_function_is_short_only_if_its_error_is_rounded_away() {
    let dot = "y = f32[128,128] dot(e, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    let loop_that_moves_it = "state = (s32[], f32[128,128], f32[128,128]) tuple(n, e, x)
        last = (s32[], f32[128,128], f32[128,128]) while(state), condition=goes_on, body=passes_on
        y = f32[128,128] get-tuple-element(last), index=2";
    let sum = "zero = f32[] constant(0)
        sums = f32[128] reduce(e, zero), dimensions={1}, to_apply=add
        y = f32[128,128] broadcast(sums), dimensions={0}";
    let branch = "y = f32[128,128] conditional(n, x, e), branch_computations={same, negated}";
    for uses in ["y = f32[128,128] transpose(e), dimensions={1,0}", sum, loop_that_moves_it, branch] {
        assert!(is_precise(uses), "{uses}");
        assert!(is_precise(&format!("{uses}\nz = s32[128,128] convert(y)")), "{uses}");
        assert!(!is_precise(&format!("{uses}\nz = bf16[128,128] convert(y)")), "{uses}");
        assert!(!is_precise(&format!("{uses}\nz = f16[128,128] convert(y)")), "{uses}");
    }
    assert!(!is_precise(dot));
    assert!(is_precise(&format!("{dot}, operand_precision={{high,high}}")));
    assert!(is_precise("y = f32[128,128] floor(e)\nz = bf16[128,128] convert(y)"));
    assert!(is_precise("y = bf16[128,128] convert(e)\nboth = (bf16[128,128], f32[128,128]) tuple(y, e)"));
}
