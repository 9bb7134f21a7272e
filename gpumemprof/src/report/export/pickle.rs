//! Python's pickle, protocol 2, in the opcodes that memory_viz's own reader knows. None runs code.

use rustc_hash::FxHashMap;

const PROTO: u8 = 0x80;
const STOP: u8 = b'.';
const NONE: u8 = b'N';
const BININT: u8 = b'J';
const LONG1: u8 = 0x8a;
const BINUNICODE: u8 = b'X';
const EMPTY_LIST: u8 = b']';
const APPEND: u8 = b'a';
const EMPTY_DICT: u8 = b'}';
const SETITEM: u8 = b's';
const TUPLE2: u8 = 0x86;
const LONG_BINPUT: u8 = b'r';
const BINGET: u8 = b'h';
const LONG_BINGET: u8 = b'j';

pub enum Object<'a> {
    None,
    Int(u64),
    Text(&'a str),
    Pair(u64, u64),
    List(Vec<Self>),
    Dict(Vec<(&'a str, Self)>),
    /// Written once, and referred to wherever the same object comes again.
    Shared(&'a Self),
}

#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Text(&'a str),
    Address(*const Object<'a>),
}

struct Pickler<'a> {
    out: Vec<u8>,
    memo: FxHashMap<Identity<'a>, u32>,
}

pub fn dumps(object: &Object<'_>) -> Vec<u8> {
    let mut pickler = Pickler {
        out: vec![PROTO, 2],
        memo: FxHashMap::default(),
    };
    pickler.write(object);
    pickler.out.push(STOP);
    pickler.out
}

impl<'a> Pickler<'a> {
    fn write(&mut self, object: &Object<'a>) {
        match object {
            Object::None => self.out.push(NONE),
            Object::Int(value) => self.int(*value),
            Object::Text(text) => self.text(text),
            Object::Pair(first, second) => {
                self.int(*first);
                self.int(*second);
                self.out.push(TUPLE2);
            }
            Object::List(items) => {
                self.out.push(EMPTY_LIST);
                for item in items {
                    self.write(item);
                    self.out.push(APPEND);
                }
            }
            Object::Dict(items) => {
                self.out.push(EMPTY_DICT);
                for (key, value) in items {
                    self.text(key);
                    self.write(value);
                    self.out.push(SETITEM);
                }
            }
            Object::Shared(shared) => {
                self.once(Identity::Address(*shared), |this| this.write(shared))
            }
        }
    }

    fn with_u32(&mut self, opcode: u8, argument: u32) {
        self.out.push(opcode);
        self.out.extend(argument.to_le_bytes());
    }

    fn int(&mut self, value: u64) {
        match i32::try_from(value) {
            Ok(small) => self.with_u32(BININT, small.unsigned_abs()),
            Err(_) => {
                let large = i64::try_from(value).unwrap_or(i64::MAX);
                self.out.extend([LONG1, 8]);
                self.out.extend(large.to_le_bytes());
            }
        }
    }

    fn text(&mut self, text: &'a str) {
        self.once(Identity::Text(text), |this| {
            this.with_u32(BINUNICODE, text.len() as u32);
            this.out.extend(text.as_bytes());
        });
    }

    fn once(&mut self, identity: Identity<'a>, write: impl FnOnce(&mut Self)) {
        match self.memo.get(&identity) {
            Some(&index @ 0..256) => self.out.extend([BINGET, index as u8]),
            Some(&index) => self.with_u32(LONG_BINGET, index),
            None => {
                write(self);
                let index = self.memo.len() as u32;
                self.with_u32(LONG_BINPUT, index);
                self.memo.insert(identity, index);
            }
        }
    }
}
