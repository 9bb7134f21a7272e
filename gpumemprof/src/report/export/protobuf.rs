//! The two wire types of Protocol Buffers that pprof's schema needs.

#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    /// A value beyond `int64` is written as its largest, rather than turn negative.
    pub fn number(mut self, field: u64, value: u64) -> Self {
        self.varint(field << 3);
        self.varint(value.min(i64::MAX.unsigned_abs()));
        self
    }

    pub fn numbers(self, field: u64, values: impl IntoIterator<Item = u64>) -> Self {
        values
            .into_iter()
            .fold(self, |message, value| message.number(field, value))
    }

    pub fn bytes(mut self, field: u64, bytes: &[u8]) -> Self {
        self.varint(field << 3 | 2);
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn message(self, field: u64, inner: Self) -> Self {
        self.bytes(field, &inner.0)
    }
}
