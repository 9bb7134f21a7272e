//! ResNet-18 as a TensorFlow graph, shared by the example and its tests.

pub mod builder;
pub mod resnet;
