//! Arrays that are cut by a few straight lines, with one thing known of each cell between them.

/// With more lines than this, nothing is known.
const MOST_LINES: usize = 4;

/// A whole number that follows from an element's position: a constant, plus a multiple of each of some axes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Linear {
    pub offset: i64,
    /// Sorted by axis, and none is zero.
    terms: Vec<(usize, i64)>,
}

impl Linear {
    pub fn constant(offset: i64) -> Linear {
        Linear { offset, terms: Vec::new() }
    }

    pub fn axis(axis: usize) -> Linear {
        Linear { offset: 0, terms: vec![(axis, 1)] }
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.offset)
    }

    /// `self + factor * other`, unless that overflows.
    pub fn plus(mut self, factor: i64, other: &Linear) -> Option<Linear> {
        self.offset = self.offset.checked_add(factor.checked_mul(other.offset)?)?;
        for &(axis, step) in &other.terms {
            let step = factor.checked_mul(step)?;
            match self.terms.binary_search_by_key(&axis, |term| term.0) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.checked_add(step)?,
                Err(at) => self.terms.insert(at, (axis, step)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        Some(self)
    }

    /// In the axes of another array, if `index` gives each of its own in terms of those.
    pub fn substituted(&self, index: &impl Fn(usize) -> Option<Linear>) -> Option<Linear> {
        let mut sum = Linear::constant(self.offset);
        for &(axis, step) in &self.terms {
            sum = sum.plus(step, &index(axis)?)?;
        }
        Some(sum)
    }

    /// The least and the greatest value in an array of these dimensions.
    pub fn bounds(&self, dims: &[usize]) -> (i128, i128) {
        let (mut least, mut most) = (i128::from(self.offset), i128::from(self.offset));
        for &(axis, step) in &self.terms {
            let reach = i128::from(step) * (dims[axis] as i128 - 1);
            (least, most) = (least + reach.min(0), most + reach.max(0));
        }
        (least, most)
    }

    fn step(&self, axis: Option<usize>) -> i128 {
        self.terms.iter().find(|term| Some(term.0) == axis).map_or(0, |term| term.1.into())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Piecewise<T> {
    lines: Vec<Linear>,
    /// Bit `k` of a cell's number says whether line `k` is at least zero there.
    cells: Vec<T>,
}

impl<T: Copy + PartialEq> Piecewise<T> {
    pub fn uniform(cell: T) -> Self {
        Piecewise { lines: Vec::new(), cells: vec![cell] }
    }

    pub fn split(line: Linear, where_negative: T, elsewhere: T) -> Self {
        match line.as_constant() {
            Some(constant) => Piecewise::uniform(if constant < 0 { where_negative } else { elsewhere }),
            None => Piecewise { lines: vec![line], cells: vec![where_negative, elsewhere] },
        }
    }

    pub fn as_uniform(&self) -> Option<T> {
        self.lines.is_empty().then(|| self.cells[0])
    }

    pub fn map<U: Copy + PartialEq>(&self, change: impl Fn(T) -> U) -> Piecewise<U> {
        let cells = self.cells.iter().map(|&cell| change(cell)).collect();
        Piecewise { lines: self.lines.clone(), cells }.without_idle_lines()
    }

    /// Lays arrays of one shape over each other, and joins what is known of each cell.
    pub fn overlay<U: Copy + PartialEq>(layers: &[&Self], join: impl Fn(&[T]) -> U) -> Option<Piecewise<U>> {
        let mut lines: Vec<Linear> = Vec::new();
        for line in layers.iter().flat_map(|layer| &layer.lines) {
            if !lines.contains(line) {
                lines.push(line.clone());
            }
        }
        if lines.len() > MOST_LINES {
            return None;
        }
        let cell_of = |layer: &Self, number: usize| {
            let is_past =
                |line: &Linear| lines.iter().position(|other| other == line).is_some_and(|at| number >> at & 1 == 1);
            let sides = layer.lines.iter().enumerate().map(|(bit, line)| usize::from(is_past(line)) << bit);
            layer.cells[sides.sum::<usize>()]
        };
        let joined = |number| join(&layers.iter().map(|layer| cell_of(layer, number)).collect::<Vec<T>>());
        let cells = (0..1 << lines.len()).map(joined).collect();
        Some(Piecewise { lines, cells }.without_idle_lines())
    }

    /// In the axes of another array, if `index` gives each of its own in terms of those.
    pub fn substituted(&self, index: &impl Fn(usize) -> Option<Linear>) -> Option<Self> {
        let lines = self.lines.iter().map(|line| line.substituted(index)).collect::<Option<_>>()?;
        Some(Piecewise { lines, cells: self.cells.clone() })
    }

    /// Drops each line that has the same on both sides.
    fn without_idle_lines(mut self) -> Self {
        for bit in (0..self.lines.len()).rev() {
            let below = || (0..self.cells.len()).filter(|number| number >> bit & 1 == 0);
            if below().all(|number| self.cells[number] == self.cells[number | 1 << bit]) {
                self.cells = below().map(|number| self.cells[number]).collect();
                self.lines.remove(bit);
            }
        }
        self
    }
}

/// The cells that are set, in an array of certain dimensions. Equal masks of many layers are measured once.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Area {
    lines: Vec<Linear>,
    cells: Vec<bool>,
    dims: Vec<usize>,
}

impl Area {
    pub fn new(Piecewise { lines, cells }: Piecewise<bool>, dims: &[usize]) -> Area {
        Area { lines, cells, dims: dims.to_vec() }
    }

    /// Its share of the array, unless the lines cross more than two axes. It takes a step for each row.
    pub fn share(&self) -> Option<f64> {
        let mut axes: Vec<usize> = self.lines.iter().flat_map(|line| &line.terms).map(|term| term.0).collect();
        axes.sort_by_key(|&axis| (self.dims[axis], axis));
        axes.dedup();
        let (columns, rows) = (axes.pop(), axes.pop());
        if !axes.is_empty() || self.dims.contains(&0) {
            return None;
        }
        let size = |axis: Option<usize>| axis.map_or(1, |axis| self.dims[axis] as i128);
        let in_row = |row: i128| {
            let along_row = |line: &Linear| (i128::from(line.offset) + row * line.step(rows), line.step(columns));
            self.count_in_row(&self.lines.iter().map(along_row).collect::<Vec<_>>(), size(columns))
        };
        let set: i128 = (0..size(rows)).map(in_row).sum();
        Some(set as f64 / (size(rows) * size(columns)) as f64)
    }

    /// `lines` has the value of each line in the row's first column, and its step from one column to the next.
    fn count_in_row(&self, lines: &[(i128, i128)], length: i128) -> i128 {
        let crossings = lines.iter().filter(|&&(_, step)| step != 0).map(|&(first, step)| match step > 0 {
            true => -first.div_euclid(step),
            false => first.div_euclid(-step) + 1,
        });
        let mut cuts: Vec<i128> = crossings.map(|column| column.clamp(0, length)).chain([0, length]).collect();
        cuts.sort_unstable();
        let is_set = |column: i128| {
            let sides =
                lines.iter().enumerate().map(|(bit, (first, step))| usize::from(first + step * column >= 0) << bit);
            self.cells[sides.sum::<usize>()]
        };
        cuts.windows(2).filter(|run| is_set(run[0])).map(|run| run[1] - run[0]).sum()
    }
}
