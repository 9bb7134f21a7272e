//! What a TensorFlow tensor weighs.

use tensorflow::{Tensor, TensorType};

use super::dtype;
use crate::api::model::scale::HOST;
use crate::{Footprint, Scale};

/// A tensor of the C API is always on the host. Fetched ones may share a buffer, or parts of one.
impl<T: TensorType> Footprint for Tensor<T> {
    fn weigh(&self, scale: &mut Scale) {
        if !T::is_repr_c() {
            return scale.unmeasured("reading a tensor of strings would copy them");
        }
        let dtype = dtype::of_type(T::data_type());
        // Makes whatever contains it a handle.
        scale.tensor(HOST, dtype, 0, 0);
        // An empty tensor's data may be null, of which the crate would make a slice.
        if !self.dims().contains(&0) {
            scale.scalars::<T>(self, dtype, true);
        }
    }
}
