//! Steps that sum products.

use tpuc_frontend::ir::Precision;
use tpuc_tensor::{ElementType, Shape};

use super::builder::{Builder, Facts, Value, join, list, other_axes, pick};
use super::operands::{Need, VALUE, exact_limit};

/// One dimension of a window, as the parts of its attribute, and how many positions it takes.
pub struct Slide {
    pub size: usize,
    pub positions: usize,
    pub fields: [String; 5],
}

impl Slide {
    pub fn new(length: usize, size: usize, stride: usize, (low, high): (i64, i64), dilations: [usize; 2]) -> Self {
        let [base, window] = dilations;
        let padded = (length.saturating_sub(1) * base + length.min(1)) as i64 + low + high;
        let slack = padded - ((size - 1) * window + 1) as i64;
        let positions = if slack < 0 { 0 } else { slack as usize / stride + 1 };
        let fields =
            [size.to_string(), stride.to_string(), format!("{low}_{high}"), base.to_string(), window.to_string()];
        Self { size, positions, fields }
    }
}

pub fn window_attribute(slides: &[Slide], more: &str) -> String {
    let fields = ["size", "stride", "pad", "lhs_dilate", "rhs_dilate"].iter().enumerate();
    let fields = fields.map(|(at, name)| format!("{name}={}", join(slides.iter().map(|slide| &slide.fields[at]), "x")));
    format!("window={{{}{more}}}", join(fields, " "))
}

impl Builder {
    /// A window dimension with all its options.
    pub fn slide(&mut self, length: usize, may_grow: bool) -> Slide {
        let size = self.one_of(&[1, 2, 3, 3, 5]).min(length + 1);
        let edges: &[i64] = if may_grow { &[0, 1, 1, 2, -1] } else { &[0, 0, 1, -1] };
        let padding = [(); 2].map(|()| self.one_of(edges).max(-(length as i64) / 2));
        let dilations = [may_grow, true].map(|allowed| if allowed { self.one_of(&[1, 1, 1, 1, 2, 3]) } else { 1 });
        Slide::new(length, size, self.one_of(&[1, 1, 2, 3]), padding.into(), dilations)
    }

    pub fn dot(&mut self) {
        let lhs = self.any_value(1, VALUE);
        let mut order = self.permutation(lhs.shape.rank());
        order.reverse();
        let (contracting, rest) = order.split_at(self.one_of(&[1, 1, 1, 1, 2, 0]).min(order.len()));
        let batch = &rest[rest.len().saturating_sub(self.one_of(&[0, 0, 1, 2]))..];
        let rows = pick(&lhs.shape.dims, &other_axes(order.len(), &[batch, contracting].concat()));
        let (batch_dims, depth) = (pick(&lhs.shape.dims, batch), pick(&lhs.shape.dims, contracting));
        let room = self.room(&[&batch_dims[..], &rows].concat()).min(self.room(&[&batch_dims[..], &depth].concat()));
        let column_rank = if order.len() > 4 { 1 } else { self.one_of(&[1, 1, 1, 0, 2]) };
        let sizes = [batch_dims.clone(), depth.clone(), self.sizes(column_rank, room)].concat();

        let shuffle = self.permutation(sizes.len());
        let place = |which| shuffle.iter().position(|&source| source == which).unwrap();
        let named: Vec<usize> = (0..batch.len() + depth.len()).map(place).collect();
        let rhs_dims = pick(&sizes, &shuffle);
        let dims = [batch_dims, rows, pick(&rhs_dims, &other_axes(sizes.len(), &named))].concat();
        let attributes = [
            list("lhs_batch_dims", batch),
            list("lhs_contracting_dims", contracting),
            list("rhs_batch_dims", &named[..batch.len()]),
            list("rhs_contracting_dims", &named[batch.len()..]),
        ];
        self.contract("dot", &lhs, rhs_dims, dims, depth.iter().product(), &attributes.join(", "));
    }

    pub fn convolution(&mut self) {
        let spatial = self.one_of(&[2, 2, 1, 3]);
        let groups = self.one_of(&[1, 1, 1, 2, 3]);
        let (feature_groups, batch_groups) = if self.one_in(3) { (1, groups) } else { (groups, 1) };
        let [batch, features, outputs] = [3, 130, 130].map(|most| self.size(most.min(self.budget.isqrt() / groups)));
        let room = self.room(&[batch, features.max(outputs), groups]).min(400);
        let lengths = self.sizes(spatial, room);
        let slides: Vec<Slide> = lengths.iter().enumerate().map(|(at, &length)| self.slide(length, at < 2)).collect();
        let (taps, positions): (Vec<usize>, Vec<usize>) =
            slides.iter().map(|slide| (slide.size, slide.positions)).unzip();

        let mut arrange = |letters: [char; 2], ends: [usize; 2], middle: &[usize]| {
            let labels: Vec<char> = [letters[0]].into_iter().chain(('0'..).take(spatial)).chain([letters[1]]).collect();
            let order = if self.one_in(2) { self.permutation(spatial + 2) } else { (0..spatial + 2).collect() };
            (join(order.iter().map(|&at| labels[at]), ""), pick(&[&ends[..1], middle, &ends[1..]].concat(), &order))
        };
        let (input_labels, input) = arrange(['b', 'f'], [batch * batch_groups, features * feature_groups], &lengths);
        let (kernel_labels, kernel) = arrange(['i', 'o'], [features, outputs * groups], &taps);
        let (output_labels, output) = arrange(['b', 'f'], [batch, outputs * groups], &positions);
        let reversal = format!(" rhs_reversal={}", join((0..spatial).map(|_| u8::from(self.one_in(4))), "x"));
        let attributes = format!(
            "{}, dim_labels={input_labels}_{kernel_labels}->{output_labels}, feature_group_count={feature_groups}, \
             batch_group_count={batch_groups}",
            window_attribute(&slides, &reversal),
        );
        let shape = Shape::new(self.element(), input);
        let input = self.operand(&shape, VALUE);
        self.contract("convolution", &input, kernel, output, features * taps.iter().product::<usize>(), &attributes);
    }

    /// Larger than the budget allows, since the compiler has other forms for these two.
    pub fn image_convolution(&mut self) {
        if self.one_in(2) { self.weight_gradient() } else { self.first_layer() }
    }

    /// Larger than the budget allows, so that the grid goes over one operand several times.
    pub fn large_product(&mut self) {
        let [rows, depth, columns] = [[513, 768], [130, 300], [640, 1025]].map(|sizes| self.one_of(&sizes));
        let shape = Shape::new(self.one_of(&[ElementType::Bf16, ElementType::S8]), [rows, depth]);
        let (lhs, attributes) = (self.operand(&shape, VALUE), "lhs_contracting_dims={1}, rhs_contracting_dims={0}");
        self.contract("dot", &lhs, vec![depth, columns], vec![rows, columns], depth, attributes);
    }

    fn first_layer(&mut self) {
        let (batch, channels, outputs) = (self.one_of(&[1, 2]), self.one_of(&[1, 3, 4]), self.one_of(&[2, 9]));
        let lengths = pick(&[self.one_of(&[9, 20]), self.one_of(&[128, 141])], &self.permutation(2));
        let [rows, columns] = [0, 1].map(|at| self.slide(lengths[at], true));
        let (labels, input) = match self.one_in(2) {
            false => ("b01f", [batch, lengths[0], lengths[1], channels]),
            true => ("bf01", [batch, channels, lengths[0], lengths[1]]),
        };
        let (kernel, output) =
            (vec![rows.size, columns.size, channels, outputs], vec![batch, rows.positions, columns.positions, outputs]);
        self.convolve(input, kernel, output, [rows, columns], &format!("{labels}_01io->b01f"));
    }

    /// The batch is summed over, and the window is nearly as large as the image.
    fn weight_gradient(&mut self) {
        let [batch, channels, outputs] = [[4, 9], [32, 40], [32, 33]].map(|sizes| self.one_of(&sizes));
        let [rows, columns] = [(); 2].map(|()| {
            let (taps, dilation) = (self.one_of(&[10, 13]), self.one_of(&[1, 1, 2]));
            (taps * dilation, Slide::new(taps * dilation, taps, 1, (1, 1), [1, dilation]))
        });
        let (input, [rows, columns]) = ([batch, rows.0, columns.0, channels], [rows.1, columns.1]);
        let (kernel, output) =
            (vec![rows.size, columns.size, batch, outputs], vec![rows.positions, columns.positions, channels, outputs]);
        self.convolve(input, kernel, output, [rows, columns], "f01b_01io->01bf");
    }

    /// The kernel's output features come last.
    fn convolve(
        &mut self,
        input: [usize; 4],
        kernel: Vec<usize>,
        output: Vec<usize>,
        slides: [Slide; 2],
        labels: &str,
    ) {
        let shape = Shape::new(self.one_of(&[ElementType::Bf16, ElementType::F32, ElementType::S8]), input);
        let (input, terms) = (self.operand(&shape, VALUE), kernel[..3].iter().product());
        let attributes = format!("{}, dim_labels={labels}", window_attribute(&slides, ""));
        self.contract("convolution", &input, kernel, output, terms, &attributes);
    }

    /// Adds a dot or a convolution that sums `terms` products into each element, exactly.
    fn contract(
        &mut self,
        opcode: &str,
        lhs: &Value,
        rhs_dims: Vec<usize>,
        dims: Vec<usize>,
        terms: usize,
        attributes: &str,
    ) {
        let (element, terms) = (lhs.shape.element, terms.max(1) as u64);
        let precision = self.one_of(Precision::ALL);
        // One pass keeps only what bf16 holds of an operand; six keep enough for two such parts of each.
        let kept = exact_limit(if precision == Precision::Highest { ElementType::F16 } else { ElementType::Bf16 });
        let need = Need::Whole((exact_limit(ElementType::F32) / terms).isqrt().min(kept));
        let (lhs, rhs) = (self.conform(lhs, element, need), self.operand(&Shape::new(element, rhs_dims), need));
        let result = match element {
            _ if self.one_in(2) => element,
            _ if element.is_float() => ElementType::F32,
            _ if element.is_integer() && element.bits() < 32 => ElementType::S32,
            _ => element,
        };
        let bound = terms * lhs.bound() * rhs.bound();
        let attributes = format!("{attributes}, operand_precision={{{0},{0}}}", precision.name());
        let sum = self.emit(Shape::new(result, dims), Facts::computed(bound), opcode, &[&lhs, &rhs], &attributes);
        if result.is_float() && bound > exact_limit(result) {
            // The sum may stay in f32 until something is bound to round it.
            self.withdraw();
            let (exponent_bits, mantissa_bits) = if result == ElementType::F16 { (5, 10) } else { (8, 7) };
            self.rounded(&sum, exponent_bits, mantissa_bits);
        }
    }
}
