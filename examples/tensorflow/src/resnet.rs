//! ResNet-18 with timm's ImageNet weights.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpumemprof::{Profiled, profile_function};
use gpumemprof_hub::Hub;
use safetensors::{Dtype, SafeTensors};
use tensorflow::{DataType, Operation, Session, SessionOptions, SessionRunArgs, Tensor};

use crate::builder::Builder;

/// The width and height of an image.
pub const SIDE: u64 = 224;
/// The number of logits for each image.
pub const CLASSES: usize = 1000;

/// Tensors by their names in the checkpoint.
pub type Weights = BTreeMap<String, Tensor<f32>>;

/// The checkpoint's path.
pub fn download() -> Result<PathBuf> {
    let file = "model.safetensors";
    let folder = Hub::from_env().fetch("timm/resnet18.a1_in1k", &[file])?;
    Ok(folder.join(file))
}

/// Reads the checkpoint, without its integer counters.
#[profile_function]
pub fn read_weights(checkpoint: &Path) -> Result<Weights> {
    let bytes = fs::read(checkpoint)?;
    let mut weights = Weights::new();
    for (name, view) in SafeTensors::deserialize(&bytes)?.iter() {
        if view.dtype() == Dtype::F32 {
            let dims: Vec<_> = view.shape().iter().map(|&size| size as u64).collect();
            let mut tensor = Tensor::new(&dims);
            for (value, bytes) in tensor.iter_mut().zip(view.data().as_chunks().0) {
                *value = f32::from_le_bytes(*bytes);
            }
            weights.insert(name.to_owned(), tensor);
        }
    }
    Ok(weights)
}

/// Chequerboards of ever larger squares, as normalised NHWC images.
#[profile_function]
pub fn chequerboards(count: u64) -> Tensor<f32> {
    let mut images = Tensor::new(&[count, SIDE, SIDE, 3]);
    for (pixel, channels) in (0..).zip(images.chunks_mut(3)) {
        let (image, row, column) = (pixel / SIDE / SIDE, pixel / SIDE % SIDE, pixel % SIDE);
        let square = 8 * (image + 1);
        let is_light = (row / square + column / square) % 2 == 1;
        channels.copy_from_slice(&if is_light { [2.0, 1.0, 0.5] } else { [-1.0; 3] });
    }
    images
}

/// The network, ready to run.
pub struct ResNet {
    session: Profiled<Session>,
    images: Operation,
    logits: Operation,
}

impl ResNet {
    /// Builds the graph, with the weights as its constants.
    #[profile_function(name = "build_graph")]
    pub fn new(weights: Weights) -> Result<Self> {
        let mut layers = Layers {
            builder: Builder::default(),
            weights,
        };
        let images = layers.builder.placeholder("images", DataType::Float)?;
        let mut x = layers.stem(&images)?;
        for stage in 1..=4 {
            let stride = if stage == 1 { 1 } else { 2 };
            x = layers.block(&format!("layer{stage}.0"), &x, stride)?;
            x = layers.block(&format!("layer{stage}.1"), &x, 1)?;
        }
        let logits = layers.head(&x)?;
        let session = Session::new(&SessionOptions::new(), &layers.builder.graph)?;
        Ok(Self {
            session: Profiled::new(session, "resnet"),
            images,
            logits,
        })
    }

    /// Each image's logits.
    pub fn classify(&self, images: &Tensor<f32>) -> Result<Tensor<f32>> {
        let mut args = SessionRunArgs::new();
        args.add_feed(&self.images, 0, images);
        let logits = args.request_fetch(&self.logits, 0);
        self.session.run(&mut args)?;
        Ok(args.fetch(logits)?)
    }
}

struct Layers {
    builder: Builder,
    weights: Weights,
}

impl Layers {
    fn weight(&mut self, name: &str) -> Result<Operation> {
        let weight = self.weights.remove(name);
        let weight = weight.with_context(|| format!("the checkpoint has no {name}"))?;
        self.builder.constant(name, weight)
    }

    fn integers(&mut self, name: &str, values: &[i32]) -> Result<Operation> {
        self.builder.constant(name, Tensor::from(values))
    }

    /// A convolution and its batch normalisation.
    fn conv(
        &mut self,
        [conv, norm]: [&str; 2],
        x: &Operation,
        stride: i64,
        padding: i64,
    ) -> Result<Operation> {
        let weight = self.weight(&format!("{conv}.weight"))?;
        // PyTorch's filters are OIHW, and TensorFlow's HWIO.
        let order = self.integers(&format!("{conv}.order"), &[2, 3, 1, 0])?;
        let builder = &mut self.builder;
        let filter = builder.node("Transpose", &format!("{conv}.filter"), &[&weight, &order])?;
        let x = builder.node_with("Conv2D", conv, &[x, &filter], |node| {
            node.set_attr_int_list("strides", &[1, stride, stride, 1])?;
            pad(node, padding)
        })?;
        let [scale, offset, mean, variance] = ["weight", "bias", "running_mean", "running_var"]
            .map(|part| self.weight(&format!("{norm}.{part}")));
        let inputs = [&x, &scale?, &offset?, &mean?, &variance?];
        self.builder
            .node_with("FusedBatchNormV3", norm, &inputs, |node| {
                node.set_attr_float("epsilon", 1e-5)?;
                Ok(node.set_attr_bool("is_training", false)?)
            })
    }

    fn stem(&mut self, images: &Operation) -> Result<Operation> {
        let x = self.conv(["conv1", "bn1"], images, 2, 3)?;
        let x = self.builder.node("Relu", "act1", &[&x])?;
        self.builder.node_with("MaxPool", "maxpool", &[&x], |node| {
            node.set_attr_int_list("ksize", &[1, 3, 3, 1])?;
            node.set_attr_int_list("strides", &[1, 2, 2, 1])?;
            pad(node, 1)
        })
    }

    fn block(&mut self, name: &str, input: &Operation, stride: i64) -> Result<Operation> {
        let part = |part| format!("{name}.{part}");
        let x = self.conv([&part("conv1"), &part("bn1")], input, stride, 1)?;
        let x = self.builder.node("Relu", &part("act1"), &[&x])?;
        let x = self.conv([&part("conv2"), &part("bn2")], &x, 1, 1)?;
        let downsample = [&*part("downsample.0"), &*part("downsample.1")];
        let shortcut = match stride {
            1 => input.clone(),
            _ => self.conv(downsample, input, stride, 0)?,
        };
        let sum = self.builder.node("AddV2", &part("add"), &[&x, &shortcut])?;
        self.builder.node("Relu", &part("act2"), &[&sum])
    }

    fn head(&mut self, x: &Operation) -> Result<Operation> {
        let axes = self.integers("global_pool.axes", &[1, 2])?;
        let (weight, bias) = (self.weight("fc.weight")?, self.weight("fc.bias")?);
        let builder = &mut self.builder;
        let x = builder.node("Mean", "global_pool", &[x, &axes])?;
        let x = builder.node_with("MatMul", "fc", &[&x, &weight], |node| {
            Ok(node.set_attr_bool("transpose_b", true)?)
        })?;
        builder.node("BiasAdd", "logits", &[&x, &bias])
    }
}

/// PyTorch pads both sides alike, which `SAME` does not at a stride of 2.
fn pad(node: &mut tensorflow::OperationDescription<'_>, by: i64) -> Result<()> {
    node.set_attr_string("padding", "EXPLICIT")?;
    Ok(node.set_attr_int_list("explicit_paddings", &[0, 0, by, by, by, by, 0, 0])?)
}
