//! ResNet-18, with the field names of timm's checkpoints.

use std::path::Path;

use anyhow::Result;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::prelude::{Device, Module, Tensor};
use burn::store::{ModuleSnapshot, PyTorchToBurnAdapter, SafetensorsStore};
use burn::tensor::activation::relu;
use gpumemprof::Profiled;

fn padding(width: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(width, width, width, width)
}

fn conv(channels: [usize; 2], kernel: usize, stride: usize, device: &Device) -> Conv2d {
    Conv2dConfig::new(channels, [kernel; 2])
        .with_stride([stride; 2])
        .with_padding(padding(kernel / 2))
        .with_bias(false)
        .init(device)
}

fn norm(channels: usize, device: &Device) -> BatchNorm {
    BatchNormConfig::new(channels).init(device)
}

/// Runs what fusion has put off, so that its memory shows in the scope that is open.
fn flushed<const D: usize>(tensor: Tensor<D>) -> Result<Tensor<D>> {
    tensor.device().flush()?;
    Ok(tensor)
}

#[derive(Module, Debug)]
struct Block {
    conv1: Conv2d,
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    downsample: Option<(Conv2d, BatchNorm)>,
}

impl Block {
    fn new(from: usize, to: usize, device: &Device) -> Self {
        let stride = to / from;
        Self {
            conv1: conv([from, to], 3, stride, device),
            bn1: norm(to, device),
            conv2: conv([to, to], 3, 1, device),
            bn2: norm(to, device),
            downsample: (from != to)
                .then(|| (conv([from, to], 1, stride, device), norm(to, device))),
        }
    }

    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let x = relu(self.bn1.forward(self.conv1.forward(input.clone())));
        let x = self.bn2.forward(self.conv2.forward(x));
        relu(match &self.downsample {
            Some((conv, norm)) => x + norm.forward(conv.forward(input)),
            None => x + input,
        })
    }
}

/// The network. Each `Profiled` field is a scope, and is still a burn module.
#[derive(Module, Profiled, Debug)]
pub struct ResNet {
    conv1: Conv2d,
    bn1: BatchNorm,
    pool: MaxPool2d,
    layer1: Profiled<Vec<Block>>,
    layer2: Profiled<Vec<Block>>,
    layer3: Profiled<Vec<Block>>,
    layer4: Profiled<Vec<Block>>,
    fc: Profiled<Linear>,
}

impl ResNet {
    fn new(device: &Device) -> Self {
        let stage = |from, to| vec![Block::new(from, to, device), Block::new(to, to, device)];
        Self {
            conv1: conv([3, 64], 7, 2, device),
            bn1: norm(64, device),
            pool: MaxPool2dConfig::new([3; 2])
                .with_strides([2; 2])
                .with_padding(padding(1))
                .init(),
            layer1: stage(64, 64).into(),
            layer2: stage(64, 128).into(),
            layer3: stage(128, 256).into(),
            layer4: stage(256, 512).into(),
            fc: LinearConfig::new(512, 1000).init(device).into(),
        }
    }

    /// Reads a checkpoint of PyTorch's. It fails if any parameter is missing.
    pub fn load(checkpoint: &Path, device: &Device) -> Result<Self> {
        let mut model = Self::new(device);
        let store = SafetensorsStore::from_file(checkpoint);
        model.load_from(&mut store.with_from_adapter(PyTorchToBurnAdapter))?;
        Ok(model)
    }

    /// The scores of ImageNet's classes for each image.
    pub fn forward(&self, images: Tensor<4>) -> Result<Tensor<2>> {
        let mut x = relu(self.bn1.forward(self.conv1.forward(images)));
        x = flushed(self.pool.forward(x))?;
        for stage in [&self.layer1, &self.layer2, &self.layer3, &self.layer4] {
            x = stage.call(|blocks| flushed(blocks.iter().fold(x, |x, block| block.forward(x))))?;
        }
        let features = x.flatten::<3>(2, 3).mean_dim(2).flatten(1, 2);
        self.fc.call(|fc| flushed(fc.forward(features)))
    }
}
