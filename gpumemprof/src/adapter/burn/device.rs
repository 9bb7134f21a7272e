//! What a burn device is called here.

use burn_core::tensor::Device;

use crate::api::model::name::snake_case;
use crate::api::model::scale::HOST;

/// `cpu`, `cuda:0`, `wgpu`, `wgpu:discrete_gpu:1` and so on. It does not start the device.
pub(super) fn name(device: &Device) -> String {
    // The variants of a device exist only with their back ends, so they cannot be matched here.
    let debugged = format!("{:?}", device.clone().without_autodiff());
    let words = debugged.split(|c: char| !c.is_alphanumeric());
    let is_telling = |word: &&str| {
        let is_default = ["DefaultDevice", "Auto"].contains(word);
        let is_frame = ["", "Cube", "LibTorch", "kind", "backend", "index"].contains(word);
        !(is_default || is_frame || word.ends_with("Device"))
    };
    let mut words: Vec<String> = words.filter(is_telling).map(snake_case).collect();
    words.dedup();
    match words.first().map(String::as_str) {
        Some("flex" | "nd_array" | "cpu") => HOST.to_owned(),
        _ => words.join(":"),
    }
}
