//! Finds the user's layer in an `op_name`.
//!
//! JAX names an operation by the path that led to it: `jit(loss)/transpose(jvp(Model))/Block_1/while/body/mul`. The
//! last part is the primitive. A transformation wraps the part that follows it, and control flow adds parts of its
//! own. What is left without those, `Model/Block_1`, was named by the user or by a library of layers.

use std::fmt;

use serde::Serialize;

/// The parts that JAX's control flow and its other higher-order primitives add.
const STRUCTURAL_PARTS: [&str; 14] = [
    "while",
    "body",
    "body_pred",
    "cond",
    "scan",
    "closed_call",
    "core_call",
    "checkpoint",
    "remat",
    "rematted_computation",
    "custom_jvp_call",
    "custom_vjp_call",
    "pjit",
    "shard_map",
];

/// A half of a gradient's computation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Direction {
    Forward,
    /// With any forward work that a checkpoint has it do again.
    Backward,
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Direction::Forward => "forward",
            Direction::Backward => "backward",
        })
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Scope {
    pub path: Option<String>,
    pub direction: Option<Direction>,
}

impl Scope {
    pub fn of(op_name: &str) -> Scope {
        // XLA joins the names of operations that it has merged.
        let first_name = op_name.split(';').next().unwrap_or(op_name);
        let mut scope = Scope::default();
        let mut parts = split(first_name);
        parts.pop_if(|last| transformation(last).is_none());
        parts.into_iter().for_each(|part| scope.enter(part));
        scope
    }

    fn enter(&mut self, mut part: &str) {
        while let Some((name, inner)) = transformation(part) {
            match name {
                // It names a function, and most are a library's, such as `_where`.
                "jit" | "pjit" | "pmap" => return,
                "jvp" => self.direction = self.direction.or(Some(Direction::Forward)),
                "transpose" => self.direction = Some(Direction::Backward),
                _ => {}
            }
            part = inner;
        }
        let is_branch = part.starts_with("branch_") && part.ends_with("_fun");
        let is_einsum = part.contains("->");
        if part.is_empty() || is_branch || is_einsum || STRUCTURAL_PARTS.contains(&part) {
            return;
        }
        self.path = Some(self.path.take().map_or_else(|| part.to_owned(), |outer| format!("{outer}/{part}")));
    }
}

/// The name and the inside of a part such as `jvp(Model)`.
fn transformation(part: &str) -> Option<(&str, &str)> {
    let (name, inner) = part.strip_suffix(')')?.split_once('(')?;
    let is_name = !name.is_empty() && name.chars().all(|char| char.is_ascii_lowercase() || char == '_');
    is_name.then_some((name, inner))
}

/// Cuts at each `/` that is outside all brackets.
fn split(op_name: &str) -> Vec<&str> {
    let mut depth = 0usize;
    let is_separator = |char: char| {
        match char {
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        char == '/' && depth == 0
    };
    op_name.split(is_separator).collect()
}

#[cfg(test)]
mod tests {
    use super::Direction::{Backward, Forward};
    use super::*;

    #[test]
    fn a_scope_is_what_the_user_named() {
        let cases = [
            ("jit(loss)/jvp(M)/Block_1/Dense_0/dot_general", Some("M/Block_1/Dense_0"), Some(Forward)),
            ("jit(loss)/transpose(jvp(M))/Block_1/reduce_sum", Some("M/Block_1"), Some(Backward)),
            ("jit(loss)/transpose(jvp())/broadcast_in_dim", None, Some(Backward)),
            ("jit(loss)/jvp(M)/Block_1/jit(_where)", Some("M/Block_1"), Some(Forward)),
            ("jit(f)/jit(main)/decoder/while/body/closed_call/mlp/jit(silu)/mul", Some("decoder/mlp"), None),
            ("jit(f)/cond/branch_1_fun/vmap(head)/btd,hde->bhte/dot_general", Some("head"), None),
            ("jit(f)/transpose(jvp(a/b))/checkpoint/rematted_computation/jvp(c)/exp", Some("a/b/c"), Some(Backward)),
            ("jit(f)/norm/transpose[permutation=(1/2, 0)]", Some("norm"), None),
            ("jit(f)/a/mul;jit(f)/b/add", Some("a"), None),
            ("jit(f)/transpose", None, None),
            ("training/conv1/Relu", Some("training/conv1"), None),
            ("p['a/b']", None, None),
            (")(//", None, None),
            ("", None, None),
        ];
        for (op_name, path, direction) in cases {
            assert_eq!(Scope::of(op_name), Scope { path: path.map(str::to_owned), direction }, "{op_name}");
        }
    }
}
