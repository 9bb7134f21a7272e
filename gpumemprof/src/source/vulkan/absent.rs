//! Where names cannot be interposed, Vulkan is not measured.

use super::gpu::Fill;
use crate::record::Space;

pub(crate) fn fills() -> impl Iterator<Item = (Space, Result<Fill, &'static str>)> {
    std::iter::empty()
}

pub(crate) fn space_of(_: &str) -> Option<Space> {
    None
}
