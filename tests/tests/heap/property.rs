//! Random programs against the naive model.

use gpumemprof::Space;
use gpumemprof_tests::model::Program;
use gpumemprof_tests::{KB, block, isolated};

use crate::{heap, profile};

#[test]
fn random_programs_agree_with_the_model() {
    isolated(|| {
        for seed in 0..400 {
            let program = Program::random(seed);
            let expected = program.expect(|bytes| bytes);
            let base = gpumemprof::get_summary()
                .space(Space::HEAP)
                .unwrap()
                .live_bytes
                .unwrap();
            let summary = profile(|profiler| program.run(profiler, block));
            assert_eq!(summary.scopes().len(), expected.len(), "seed {seed}");
            let slack = program.threads as u64 * 64 * KB;
            for (path, expected) in expected {
                let memory = heap(&summary, &path);
                let context = format!("seed {seed}, {path:?}: {memory:?} against {expected:?}");
                assert_eq!(
                    summary.scope(&path).unwrap().calls,
                    expected.calls,
                    "{context}"
                );
                let totals = [
                    memory.allocated_bytes,
                    memory.freed_bytes,
                    memory.allocations,
                ]
                .map(Option::unwrap);
                assert_eq!(
                    totals,
                    [expected.allocated, expected.freed, expected.allocations],
                    "{context}"
                );
                assert!(
                    memory.peak_bytes.abs_diff(expected.peak)
                        <= if expected.has_attached { slack } else { 0 },
                    "{context}"
                );
                let is_alone = program.threads == 1 && seed % 2 == 1;
                assert!(
                    memory.process_rise_bytes.abs_diff(expected.process_rise)
                        <= if is_alone { 0 } else { slack },
                    "{context}"
                );
                assert!(
                    memory
                        .process_peak_bytes
                        .abs_diff(base + expected.process_peak)
                        <= slack,
                    "{context}"
                );
            }
        }
    });
}
