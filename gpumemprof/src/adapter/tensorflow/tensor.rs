//! What a TensorFlow tensor weighs, and the names of its element types.

use tensorflow::{DataType, Tensor, TensorType};

use crate::api::model::scale::HOST;
use crate::{Footprint, Scale};

/// Each type, its number in `types.proto`, and its name as Rust and the other adapters have it.
const NAMES: [(DataType, i32, &str); 23] = [
    (DataType::Float, 1, "f32"),
    (DataType::Double, 2, "f64"),
    (DataType::Int32, 3, "i32"),
    (DataType::UInt8, 4, "u8"),
    (DataType::Int16, 5, "i16"),
    (DataType::Int8, 6, "i8"),
    (DataType::String, 7, "string"),
    (DataType::Complex64, 8, "complex64"),
    (DataType::Int64, 9, "i64"),
    (DataType::Bool, 10, "bool"),
    (DataType::QInt8, 11, "qint8"),
    (DataType::QUInt8, 12, "quint8"),
    (DataType::QInt32, 13, "qint32"),
    (DataType::BFloat16, 14, "bf16"),
    (DataType::QInt16, 15, "qint16"),
    (DataType::QUInt16, 16, "quint16"),
    (DataType::UInt16, 17, "u16"),
    (DataType::Complex128, 18, "complex128"),
    (DataType::Half, 19, "f16"),
    (DataType::Resource, 20, "resource"),
    (DataType::Variant, 21, "variant"),
    (DataType::UInt32, 22, "u32"),
    (DataType::UInt64, 23, "u64"),
];
const UNKNOWN: &str = "other";

pub(super) fn dtype_of_number(number: i32) -> &'static str {
    // A reference to a variable has its type's number plus 100.
    let known = NAMES.iter().find(|known| known.1 == number % 100);
    known.map_or(UNKNOWN, |known| known.2)
}

/// A tensor of the C API is always on the host. Fetched ones may share a buffer, or parts of one.
impl<T: TensorType> Footprint for Tensor<T> {
    fn weigh(&self, scale: &mut Scale) {
        if !T::is_repr_c() {
            return scale.unmeasured("reading a tensor of strings would copy them");
        }
        let known = NAMES.iter().find(|known| known.0 == T::data_type());
        let dtype = known.map_or(UNKNOWN, |known| known.2);
        // Makes whatever contains it a handle.
        scale.tensor(HOST, dtype, 0, 0);
        // An empty tensor's data may be null, of which the crate would make a slice.
        if !self.dims().contains(&0) {
            scale.scalars::<T>(self, dtype, true);
        }
    }
}
