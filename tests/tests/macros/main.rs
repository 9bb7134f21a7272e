//! The macros, as their users meet them.

mod blocks;
mod containers;
mod derive;
mod drop_order;
mod futures;
mod profilers;
mod signatures;
mod support;

use gpumemprof as runtime;

gpumemprof::install!();
