//! ResNet-18 with timm's pretrained weights, and a row for each stage.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpumemprof::prelude::*;
use gpumemprof::{Profiled, profile_function};
use gpumemprof_hub::Hub;
use tch::nn::{self, ModuleT};
use tch::{Device, Kind, Tensor};

/// The checkpoint, downloaded if need be.
pub fn weights() -> Result<PathBuf> {
    const FILE: &str = "model.safetensors";
    let folder = Hub::from_env().fetch("timm/resnet18.a1_in1k", &[FILE])?;
    Ok(folder.join(FILE))
}

/// The network on the CPU, and the store of its variables.
#[profile_function]
pub fn load(weights: &Path) -> Result<(nn::VarStore, Profiled<ResNet>)> {
    let mut variables = nn::VarStore::new(Device::Cpu);
    let network = ResNet::new(&variables.root());
    variables.load(weights)?;
    Ok((variables, network.profiled()))
}

/// A batch of checkerboards, which needs no image file.
pub fn images(count: i64) -> Tensor {
    let stripes = Tensor::arange(224, (Kind::Float, Device::Cpu)).floor_divide_scalar(28);
    let board = (stripes.view([224, 1]) + &stripes).remainder(2) * 4 - 2;
    Tensor::repeat(&board, [count, 3, 1, 1])
}

/// A convolution and its batch norm.
#[derive(Debug, Profiled)]
struct Unit {
    conv: nn::Conv2D,
    norm: nn::BatchNorm,
}

impl Unit {
    fn new(conv: nn::Path, norm: nn::Path, channels: [i64; 2], kernel: i64, stride: i64) -> Self {
        let config = nn::ConvConfig {
            stride,
            padding: kernel / 2,
            bias: false,
            ..Default::default()
        };
        Self {
            conv: nn::conv2d(conv, channels[0], channels[1], kernel, config),
            norm: nn::batch_norm2d(norm, channels[1], Default::default()),
        }
    }
}

impl ModuleT for Unit {
    fn forward_t(&self, xs: &Tensor, train: bool) -> Tensor {
        xs.apply(&self.conv).apply_t(&self.norm, train)
    }
}

#[derive(Debug, Profiled)]
struct Block {
    first: Unit,
    second: Unit,
    shortcut: Option<Unit>,
}

impl Block {
    fn new(path: &nn::Path, from: i64, to: i64) -> Self {
        let (stride, down) = (to / from, path / "downsample");
        Self {
            first: Unit::new(path / "conv1", path / "bn1", [from, to], 3, stride),
            second: Unit::new(path / "conv2", path / "bn2", [to, to], 3, 1),
            shortcut: (from != to).then(|| Unit::new(&down / 0, &down / 1, [from, to], 1, stride)),
        }
    }
}

impl ModuleT for Block {
    fn forward_t(&self, xs: &Tensor, train: bool) -> Tensor {
        let ys = xs.apply_t(&self.first, train).relu_();
        let mut ys = ys.apply_t(&self.second, train);
        ys += xs.apply_opt_t(&self.shortcut, train);
        ys.relu_()
    }
}

/// ResNet-18.
#[derive(Debug, Profiled)]
#[profiled(name = "resnet")]
pub struct ResNet {
    stem: Profiled<Unit>,
    blocks: Vec<Profiled<Block>>,
    head: Profiled<nn::Linear>,
}

impl ResNet {
    fn new(path: &nn::Path) -> Self {
        let widths = [64, 64, 64, 128, 128, 256, 256, 512, 512];
        let block = |index: usize| {
            let path = path / format!("layer{}", index / 2 + 1) / (index % 2);
            Block::new(&path, widths[index], widths[index + 1]).into()
        };
        Self {
            stem: Unit::new(path / "conv1", path / "bn1", [3, 64], 7, 2).into(),
            blocks: (0..8).map(block).collect(),
            head: nn::linear(path / "fc", 512, 1000, Default::default()).into(),
        }
    }
}

impl ModuleT for ResNet {
    fn forward_t(&self, xs: &Tensor, train: bool) -> Tensor {
        let mut xs = (self.stem.forward_t(xs, train).relu_()).max_pool2d(3, 2, 1, 1, false);
        for block in &self.blocks {
            xs = block.forward_t(&xs, train);
        }
        xs.adaptive_avg_pool2d([1, 1]).flat_view().apply(&self.head)
    }
}
