//! Where a value waits between regions, or is carried round a loop or out of a branch.

use tpuc_tensor::Shape;

use super::Done;
use super::nodes::{Work, without_ones};
use super::translator::{Translator, Value, shape_of};
use crate::ir::kernel::{Effect, Facts, Input, ScalarId, Space, VariableId, View};
use crate::mlir::ValueId;

#[derive(Clone)]
pub enum Cell {
    /// For a single element.
    Word {
        variable: VariableId,
        term: ScalarId,
        shape: Shape,
    },
    Memory(View, Shape),
}

impl Translator<'_, '_> {
    pub fn cell(&mut self, shape: Shape) -> Done<Cell> {
        if shape.element_count() == 1 {
            let is_a_bit = shape.element == tpuc_tensor::ElementType::Pred;
            let (variable, term) = self.scalars().variable(if is_a_bit { Facts::BIT } else { Facts::NONE });
            return Ok(Cell::Word { variable, term, shape });
        }
        let whole = self.new_memory("a value".to_owned(), Space::Vmem, &shape, 1)?;
        self.unchanging.insert(whole.memory);
        Ok(Cell::Memory(self.view(&whole), shape))
    }

    pub fn cells_for(&mut self, values: &[ValueId]) -> Done<Vec<Cell>> {
        values.iter().map(|&value| self.cell(shape_of(&self.mlir.values[value].ty)?)).collect()
    }

    pub fn read_cell(&mut self, cell: &Cell) -> Done<Value> {
        Ok(match cell {
            Cell::Word { term, shape, .. } if shape.rank() == 0 && !shape.element.is_float() => {
                Value::Scalar(*term, shape.element)
            }
            Cell::Word { term, shape, .. } => Value::Vector(self.of_word(*term, shape)),
            Cell::Memory(view, shape) => {
                let stored = Shape::new(shape.element, without_ones(&shape.dims));
                let loaded = self.node(Work::Input(Input::Load(view.clone())), &[], stored);
                Value::Vector(self.reshape(loaded, &shape.dims))
            }
        })
    }

    pub fn read_cells(&mut self, cells: &[Cell]) -> Done<Vec<Value>> {
        cells.iter().map(|cell| self.read_cell(cell)).collect()
    }

    /// Ends the region, and writes all the cells at once.
    pub fn write_cells(&mut self, cells: &[Cell], values: &[Value]) -> Done {
        if cells.len() != values.len() {
            return Err(format!("{} values are passed on where {} are needed", values.len(), cells.len()));
        }
        let (mut variables, mut scalars) = (Vec::new(), Vec::new());
        for (cell, value) in cells.iter().zip(values) {
            match cell {
                Cell::Word { variable, .. } => {
                    variables.push(*variable);
                    scalars.push(value.clone());
                }
                Cell::Memory(view, _) => {
                    let node = self.as_vector(value)?;
                    self.store_later(view.clone(), node)?;
                }
            }
        }
        let words = self.flush_giving(&scalars)?;
        if !words.is_empty() {
            self.emit(Effect::Assign(variables.into_iter().zip(words).collect()));
        }
        Ok(())
    }
}
