//! The models behind the `embed` and `train` programs, annotated for gpumemprof.
//!
//! A library only names its scopes. The program decides whether they are measured, with
//! `#[gpumemprof::main]`.

pub mod bert;
pub mod encoder;
pub mod trainer;
