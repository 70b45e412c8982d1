//! Replica groups, in their three spellings.
//!
//! | Spelling | Example | Means |
//! |---|---|---|
//! | A list | `{{0,2},{1,3}}` | Itself. With no groups, all are in one |
//! | An iota | `[2,2]<=[2,2]T(1,0)` | The rows of 0, 1, 2, ... once that is reshaped, transposed and reshaped again |
//! | A mesh | `mesh['x'=2,'y'=2] {'x'}` | The devices that differ only along the axes in braces |

use std::collections::HashMap;
use std::sync::Arc;

use super::attributes::expected;
use super::syntax::unsigned;
use crate::error::{Parsed, Problem};
use crate::ir::{Devices, Groups, Numbering};
use crate::limits;

type Lists = Vec<Vec<u32>>;

/// Which attribute a text is the value of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Listing {
    Groups,
    Pairs,
}

/// Reads each different text once. A model's collectives share a few.
pub struct GroupReader<'t> {
    pub devices: Devices,
    known: HashMap<(&'t str, Listing, Numbering), Arc<Groups>>,
    members: usize,
}

impl<'t> GroupReader<'t> {
    pub fn new(devices: Devices) -> Self {
        Self { devices, known: HashMap::new(), members: 0 }
    }

    /// An empty `text` stands for an attribute that is left out.
    pub fn read(&mut self, text: &'t str, listing: Listing, numbering: Numbering) -> Parsed<'t, Arc<Groups>> {
        if let Some(groups) = self.known.get(&(text, listing, numbering)) {
            return Ok(groups.clone());
        }
        self.members += self.devices.count();
        if self.members > limits::GROUP_MEMBERS {
            let limit = limits::GROUP_MEMBERS;
            return Err(Problem::new(text, format!("the replica groups are too large: the limit is {limit} members")));
        }
        let range = numbering.range(self.devices);
        let mut written = Scanner { rest: text, range }.whole()?;
        match listing {
            Listing::Groups if written.is_empty() => written.push((0..range as u32).collect()),
            Listing::Groups => distinct(text, written.iter().flatten(), "is in the groups twice")?,
            Listing::Pairs if written.iter().any(|pair| pair.len() != 2) => return Err(expected("pairs", text)),
            Listing::Pairs => {
                distinct(text, written.iter().map(|pair| &pair[0]), "is a source twice")?;
                distinct(text, written.iter().map(|pair| &pair[1]), "is a target twice")?;
            }
        }
        if let Some(number) = written.iter().flatten().find(|&&number| number as usize >= range) {
            return Err(out_of_range(text, *number as usize, numbering, range));
        }
        let groups = Arc::new(Groups::new(written, numbering, self.devices));
        self.known.insert((text, listing, numbering), groups.clone());
        Ok(groups)
    }
}

fn out_of_range(text: &str, number: usize, numbering: Numbering, range: usize) -> Problem<'_> {
    let what = match numbering {
        Numbering::Replicas | Numbering::WholeReplicas => "replica",
        Numbering::Partitions => "partition",
        Numbering::Devices => "device",
    };
    Problem::new(text, format!("there is no {what} {number}, as the module has {range}"))
        .help("the first line counts them, as in `HloModule name, num_partitions=8` or `replica_count=8`")
}

fn distinct<'t, 'n>(text: &'t str, numbers: impl Iterator<Item = &'n u32>, complaint: &str) -> Parsed<'t, ()> {
    let mut numbers: Vec<u32> = numbers.copied().collect();
    numbers.sort_unstable();
    let repeated = numbers.windows(2).find(|pair| pair[0] == pair[1]);
    repeated.map_or(Ok(()), |pair| Err(Problem::new(text, format!("{} {complaint}", pair[0]))))
}

/// A run of a mesh's axis. A position along it is `index / stride % size` of the index into the mesh.
#[derive(Clone, Copy)]
struct MeshAxis {
    stride: usize,
    size: usize,
}

struct Scanner<'t> {
    rest: &'t str,
    /// How many numbers the module has, for a message.
    range: usize,
}

impl<'t> Scanner<'t> {
    fn eat(&mut self, symbol: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: &str) -> Parsed<'t, ()> {
        if self.eat(symbol) { Ok(()) } else { Err(expected(&format!("`{symbol}`"), self.rest)) }
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'t str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|next| !belongs(next)).unwrap_or(self.rest.len()));
        taken
    }

    fn number(&mut self) -> Parsed<'t, usize> {
        self.rest = self.rest.trim_start();
        let digits = self.take_while(|next| next.is_ascii_alphanumeric() || next == '-');
        let number = unsigned(if digits.is_empty() { self.rest } else { digits })?;
        if number > limits::DEVICES {
            return Err(Problem::new(
                digits,
                format!("{number} is too large: the limit is {} devices", limits::DEVICES),
            ));
        }
        Ok(number)
    }

    fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Parsed<'t, T>,
    ) -> Parsed<'t, Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn ids(&mut self, brackets: [&str; 2]) -> Parsed<'t, Vec<u32>> {
        self.list(brackets, |scanner| scanner.number().map(|number| number as u32))
    }

    fn whole(mut self) -> Parsed<'t, Lists> {
        let text = self.rest;
        let lists = match text.chars().next() {
            None => Vec::new(),
            Some('[') => self.iota_groups()?,
            Some('m') => self.mesh_groups()?,
            Some(_) => self.list(["{", "}"], |scanner| scanner.ids(["{", "}"]))?,
        };
        if !self.rest.trim().is_empty() {
            return Err(expected("the end of the groups", self.rest));
        }
        if lists.iter().any(Vec::is_empty) { Err(Problem::new(text, "a group is empty")) } else { Ok(lists) }
    }

    /// The product of some sizes, none of which is 0.
    fn volume(&self, text: &'t str, sizes: impl Iterator<Item = usize>) -> Parsed<'t, usize> {
        match sizes.fold(1, usize::saturating_mul) {
            volume @ 1..=limits::DEVICES => Ok(volume),
            volume => Err(Problem::new(text, format!("this has {volume} devices, and the module has {}", self.range))),
        }
    }

    /// `[2,4]T(1,0)`
    fn iota(&mut self) -> Parsed<'t, Vec<u32>> {
        let text = self.rest;
        let dims = self.list(["[", "]"], Self::number)?;
        let order = if self.eat("T") { self.list(["(", ")"], Self::number)? } else { (0..dims.len()).collect() };
        self.volume(text, dims.iter().copied())?;
        if dims.len() > limits::RANK || order.len() != dims.len() || !(0..dims.len()).all(|axis| order.contains(&axis))
        {
            return Err(expected("a few sizes, and a transposition that lists each of them once", text));
        }
        let along = |outer: Vec<u32>, &axis: &usize| -> Vec<u32> {
            let (size, stride) = (dims[axis] as u32, dims[axis + 1..].iter().product::<usize>() as u32);
            outer.into_iter().flat_map(|first| (0..size).map(move |at| first + at * stride)).collect()
        };
        Ok(order.iter().fold(vec![0], along))
    }

    fn iota_groups(&mut self) -> Parsed<'t, Lists> {
        let text = self.rest;
        let shape = self.list(["[", "]"], Self::number)?;
        self.expect("<=")?;
        match (&shape[..], self.iota()?) {
            (&[count, size], ids) if count * size == ids.len() => Ok(ids.chunks(size).map(<[u32]>::to_vec).collect()),
            _ => {
                Err(expected("a count of groups and their size, which together hold all the numbers after `<=`", text))
            }
        }
    }

    fn name(&mut self) -> Parsed<'t, &'t str> {
        let quote = if self.eat("\"") { "\"" } else { self.expect("'").map(|()| "'")? };
        let name = self.take_while(|next| !quote.contains(next));
        self.expect(quote).map(|()| name)
    }

    fn mesh_groups(&mut self) -> Parsed<'t, Lists> {
        let text = self.rest;
        self.expect("mesh")?;
        let named_size =
            |scanner: &mut Self| Ok((scanner.name()?, scanner.expect("=").and_then(|()| scanner.number())?));
        let mesh = self.list(["[", "]"], named_size)?;
        let volume = self.volume(text, mesh.iter().map(|axis| axis.1))?;
        let ids = if self.eat(",") { self.device_ids()? } else { (0..volume as u32).collect() };
        if ids.len() != volume || mesh.len() > limits::RANK {
            return Err(expected("a mesh of a few axes, with as many device ids as places", text));
        }
        let axes = self.list(["{", "}"], |scanner| scanner.mesh_axis(&mesh))?;
        self.volume(text, axes.iter().map(|axis| axis.size))?;
        let mut offsets = vec![0];
        for &MeshAxis { stride, size } in axes.iter().filter(|axis| axis.size > 1) {
            offsets = offsets.into_iter().flat_map(|first| (0..size).map(move |at| first + at * stride)).collect();
        }
        let is_first =
            |index: &usize| axes.iter().take(limits::RANK).all(|axis| (index / axis.stride).is_multiple_of(axis.size));
        let firsts: Vec<usize> = (0..volume).filter(is_first).collect();
        let member = |first: usize, offset: &usize| ids.get(first + offset).copied();
        let groups = firsts.iter().map(|&first| offsets.iter().map(|offset| member(first, offset)).collect());
        let groups = (firsts.len() * offsets.len() == volume).then(|| groups.collect::<Option<Lists>>());
        groups.flatten().ok_or_else(|| Problem::new(text, "the axes in braces overlap"))
    }

    /// `device_ids=([2,4]T(1,0))` or `device_ids=(0,2,1,3)`
    fn device_ids(&mut self) -> Parsed<'t, Vec<u32>> {
        self.expect("device_ids")?;
        self.expect("=")?;
        if !self.rest.starts_with("([") {
            return self.ids(["(", ")"]);
        }
        self.expect("(")?;
        let ids = self.iota()?;
        self.expect(")").map(|()| ids)
    }

    /// `'x'`, or `'x':(2)4` for the run of 4 that follows an outer one of 2.
    fn mesh_axis(&mut self, mesh: &[(&str, usize)]) -> Parsed<'t, MeshAxis> {
        let name = self.name()?;
        let position = mesh.iter().position(|axis| axis.0 == name);
        let position = position.ok_or_else(|| Problem::new(name, format!("the mesh has no axis `{name}`")))?;
        let (whole, stride) = (mesh[position].1, mesh[position + 1..].iter().map(|axis| axis.1).product());
        if !self.eat(":") {
            return Ok(MeshAxis { stride, size: whole });
        }
        let (outer, size) = (self.list(["(", ")"], Self::number)?, self.number()?);
        match outer[..] {
            [outer] if whole.is_multiple_of(outer * size) => {
                Ok(MeshAxis { stride: stride * whole / (outer * size), size })
            }
            _ => Err(Problem::new(name, format!("the axis `{name}`, of size {whole}, has no such part"))),
        }
    }
}
