//! Classifies images with ResNet-18 on the CPU. With `--leak`, it keeps each batch's scores with
//! their autograd graph, and the report finds that.

use anyhow::{Result, bail};
use gpumemprof::prelude::*;
use gpumemprof::{format_bytes, profile_context};
use tch::vision::imagenet;
use tch::{Kind, Tensor};

#[gpumemprof::main(native)]
fn main() -> Result<()> {
    let leak = match std::env::args().nth(1).as_deref() {
        None => false,
        Some("--leak") => true,
        Some(other) => bail!("the only option is --leak, not {other}"),
    };
    let (_variables, network) = resnet::load(&resnet::weights()?)?;
    let weight = network.footprint();
    let size = format_bytes(weight.measured_bytes());
    println!("{} parameters in {size}", weight.parameters());

    let _no_grad = (!leak).then(tch::no_grad_guard);
    let mut scores = Vec::new();
    for _ in 0..12 {
        profile_context!("batch", {
            let images = profile_context!("images", { resnet::images(2) });
            scores.push(network.forward_t(&images, false));
        });
    }
    let first = Tensor::cat(&scores, 0).get(0).softmax(-1, Kind::Float);
    for (probability, class) in imagenet::top(&first, 3) {
        println!("{:5.1}% {class}", 100.0 * probability);
    }
    Ok(())
}
