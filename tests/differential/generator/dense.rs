//! Arrays that are large enough for a dense layout, for later steps to work on.

use tpuc_tensor::{ElementType, Shape};

use super::builder::{Builder, Facts};
use super::operands::VALUE;

impl Builder {
    /// A long vector of a packed type or a narrow matrix, as an operand or a constant, and perhaps an aligned part of it.
    pub fn dense_array(&mut self) {
        let element = self.element_where(|element| element.bits() <= 32);
        let dims = match self.one_in(2) {
            true => vec![self.one_of(&[4097, 4608, 5000, 8192, 12_345])],
            false => vec![self.one_of(&[300, 513, 1100]), self.one_of(&[17, 32, 50, 64])],
        };
        let shape = Shape::new(element, dims);
        let array = if self.one_in(4) {
            let (mut count, period) = (0usize, if element == ElementType::Pred { 2 } else { 7 });
            self.constant(&shape, Facts::BITS, |_| {
                count += 1;
                (count * count / 5 % period).to_string()
            })
        } else {
            self.operand(&shape, VALUE)
        };
        if let ([length], true) = (&shape.dims[..], self.one_in(2)) {
            let first = self.one_of(&[0, 128, 256, 1024, 2048, 2050]);
            let end = self.one_of(&[first + 1, first + 100, first + 512, first + 1500, *length]);
            self.moved(&array, &[end - first], "slice", &format!("slice={{[{first}:{end}]}}"));
        }
    }
}
