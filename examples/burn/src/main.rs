//! Classifies a drawn pattern with a pretrained ResNet-18, on wgpu or, given `cpu`, on Flex.

mod resnet;

use anyhow::{Result, bail};
use burn::prelude::{Device, Tensor, TensorData};
use burn::tensor::DeviceKind;
use gpumemprof::prelude::*;
use gpumemprof::{profile_context, profile_function};
use gpumemprof_hub::Hub;

use resnet::ResNet;

const CHECKPOINT: &str = "model.safetensors";
/// Small, so that it runs unoptimised and on a software GPU.
const SIDE: usize = 64;

/// Upright stripes, `width` pixels each.
#[profile_function]
fn draw(width: usize, device: &Device) -> Tensor<4> {
    let shade = |pixel: usize| [-2f32, 2.0][pixel % SIDE / width % 2];
    let pixels: Vec<f32> = (0..3 * SIDE * SIDE).map(shade).collect();
    Tensor::from_data(TensorData::new(pixels, [1, 3, SIDE, SIDE]), device)
}

// A software GPU takes its memory from `malloc`.
#[gpumemprof::main(native)]
fn main() -> Result<()> {
    let device = match std::env::args().nth(1).as_deref() {
        None | Some("wgpu") => Device::wgpu(DeviceKind::DefaultDevice),
        Some("cpu") => Device::flex(),
        Some(other) => bail!("expected `wgpu` or `cpu`, not `{other}`"),
    };
    let folder = Hub::from_env().fetch("timm/resnet18.a1_in1k", &[CHECKPOINT])?;

    gpumemprof::watch_burn_device(&device);
    let model = profile_context!("load", { ResNet::load(&folder.join(CHECKPOINT), &device)? });
    let model = model.profiled();
    gpumemprof::global().add_footprint(&model.footprint());

    for width in [2, 4, 8] {
        profile_context!("classify", {
            let image = draw(width, &device);
            let scores = model.call(|model| model.forward(image))?;
            let scores = scores.try_into_data_as::<f32>()?;
            let scores = scores.iter::<f32>().enumerate();
            if let Some((class, score)) = scores.max_by(|a, b| a.1.total_cmp(&b.1)) {
                println!("stripes of {width}: ImageNet class {class}, score {score:.2}");
            }
        });
    }
    Ok(())
}
