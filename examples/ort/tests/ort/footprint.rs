//! What values weigh.

use gpumemprof::prelude::*;
use gpumemprof::{NoteKind, Profiled, Space};
use gpumemprof_tests::{MB, isolated};
use ort::memory::Allocator;
use ort::session::Session;
use ort::value::{DynTensor, Sequence, Tensor, TensorElementType, TensorRef};

use crate::models::{filler, request, session};
use crate::{assert_near, cpu, levels};

#[test]
fn tensors_weigh_what_malloc_gave_them() {
    isolated(|| {
        use TensorElementType::{Float16, Float32, Int4};
        let allocator = Allocator::default();
        let make = |element| DynTensor::new(&allocator, element, [1024_usize, 1024]).unwrap();
        let (tensors, scope) = gpumemprof::measure(|| [Float32, Float16, Int4].map(make));
        let footprint = tensors.footprint();
        assert_eq!(footprint.bytes_on("cpu"), 6 * MB + MB / 2);
        assert_eq!(footprint.parameters(), 3 << 20);
        assert_near(
            footprint.measured_bytes(),
            scope.memory(Space::NATIVE).unwrap().net_bytes,
        );
    });
}

#[test]
fn outputs_weigh_what_the_arena_gave_them() {
    isolated(|| {
        let mut session = session(&filler());
        let outputs = session.run(ort::inputs![request(4 * MB)]).unwrap();
        let bytes = outputs.footprint().get("b").unwrap().measured_bytes();
        assert_eq!((bytes, levels(cpu()).0), (4 * MB, 4 * MB));
    });
}

#[test]
fn views_and_borrowed_slices_count_once() {
    isolated(|| {
        let numbers = vec![0.0_f32; 1000];
        let view = |count: usize| TensorRef::from_array_view(([count], &numbers[..count])).unwrap();
        let owned = Tensor::from_array(([500], vec![0_i64; 500])).unwrap();
        let all = (view(100), view(600), &numbers, owned.view(), &owned);
        assert_eq!(all.footprint().measured_bytes(), 4000 + 4000);
        assert_eq!(all.footprint().parameters(), 1500);
    });
}

#[test]
fn what_cannot_be_weighed_is_named() {
    #[derive(Profiled)]
    struct Model {
        session: Profiled<Session>,
        items: Sequence<ort::value::TensorValueType<i64>>,
        labels: Tensor<String>,
    }

    isolated(|| {
        let footprint = Model {
            session: session(&filler()),
            items: Sequence::new([request(4)]).unwrap(),
            labels: Tensor::from_string_array(([2], &["cat", "horse"][..])).unwrap(),
        }
        .footprint();
        let notes = footprint.notes().into_iter();
        let notes: Vec<_> = notes.map(|note| (&*note.path, note.kind)).collect();
        let expected = [
            ("session", NoteKind::Unmeasured),
            ("items", NoteKind::Unmeasured),
            ("labels", NoteKind::LowerBound),
        ];
        assert_eq!((&notes[..], footprint.measured_bytes()), (&expected[..], 8));
    });
}
