//! A shorthand for adding nodes to a graph.

use anyhow::Result;
use tensorflow::{DataType, Graph, Operation, OperationDescription, Tensor, TensorType};

/// A graph under construction.
#[derive(Default)]
pub struct Builder {
    pub graph: Graph,
}

impl Builder {
    /// A node whose attributes `set` gives.
    pub fn node_with(
        &mut self,
        op: &str,
        name: &str,
        inputs: &[&Operation],
        set: impl FnOnce(&mut OperationDescription<'_>) -> Result<()>,
    ) -> Result<Operation> {
        let mut node = self.graph.new_operation(op, name)?;
        for &input in inputs {
            node.add_input(input.clone());
        }
        set(&mut node)?;
        Ok(node.finish()?)
    }

    /// A node that needs no attributes.
    pub fn node(&mut self, op: &str, name: &str, inputs: &[&Operation]) -> Result<Operation> {
        self.node_with(op, name, inputs, |_| Ok(()))
    }

    /// An input of any shape.
    pub fn placeholder(&mut self, name: &str, dtype: DataType) -> Result<Operation> {
        self.node_with("Placeholder", name, &[], |node| {
            Ok(node.set_attr_type("dtype", dtype)?)
        })
    }

    /// A constant.
    pub fn constant<T: TensorType>(&mut self, name: &str, value: Tensor<T>) -> Result<Operation> {
        self.node_with("Const", name, &[], |node| {
            node.set_attr_type("dtype", T::data_type())?;
            Ok(node.set_attr_tensor("value", value)?)
        })
    }
}
