//! What candle's types weigh.

use std::collections::HashSet;

use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Result, Tensor, Var};
use candle_nn::kv_cache::{ConcatKvCache, KvCache, RotatingKvCache};
use candle_nn::{Embedding, Linear, VarBuilder, VarMap};
use gpumemprof::{Footprint, FootprintTree, NoteKind, Profiler, Space, profile_context};
use gpumemprof_examples::encoder::SentenceEncoder;
use serde_json::{Map, Value};

use crate::common::{model, weight_bytes};

const CPU: &Device = &Device::Cpu;

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::zeros(shape, DType::F32, CPU).unwrap()
}

fn totals(value: &impl Footprint) -> (u64, u64) {
    let tree = value.footprint();
    (tree.measured_bytes(), tree.parameters())
}

fn notes(tree: &FootprintTree) -> Vec<(&str, NoteKind)> {
    let notes = tree.notes().into_iter();
    notes.map(|note| (note.path.as_str(), note.kind)).collect()
}

#[test]
fn the_real_model_weighs_what_its_header_says_and_weighing_copies_nothing() {
    let encoder = SentenceEncoder::load(model(), CPU).unwrap();
    let profiler = Profiler::new();
    let tree = profile_context!(profiler, "weigh", { encoder.bert.footprint() });
    assert_eq!(tree.measured_bytes() as i64, weight_bytes(), "\n{tree}");
    assert_eq!(tree.parameters() as i64, weight_bytes() / 4);
    assert_eq!(notes(&tree), []);
    let weighing = profiler.get_summary().scope(&["weigh"]).unwrap();
    // Less than one attention matrix.
    assert!(weighing.memory(Space::HEAP).unwrap().peak_bytes < 384 * 384 * 4);
}

#[test]
fn each_tensor_of_a_checkpoint_matches_the_header() -> Result<()> {
    let file = std::fs::read(model().join("model.safetensors"))?;
    let (length, rest) = file.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let mut header: Map<String, Value> = serde_json::from_slice(header).unwrap();
    header.remove("__metadata__");

    let tree = candle_core::safetensors::load_buffer(&file, CPU)?.footprint();
    assert_eq!(tree.measured_bytes(), data.len() as u64);
    assert_eq!(tree.children.len(), header.len());
    for (name, entry) in &header {
        let offset = |end: usize| entry["data_offsets"][end].as_u64().unwrap();
        let part = &tree.get(name).unwrap().parts[0];
        assert_eq!(part.bytes, offset(1) - offset(0), "{name}");
        assert_eq!(part.dtype.to_uppercase(), entry["dtype"], "{name}");
    }
    Ok(())
}

#[test]
fn tied_weights_count_once() -> Result<()> {
    let table = zeros(&[100, 8]);
    let tied = (
        Embedding::new(table.clone(), 8),
        Linear::new(table.t()?, None),
    );
    assert_eq!(totals(&tied), (3200, 800));
    assert_eq!(notes(&tied.footprint()), [("1.weight", NoteKind::Shared)]);
    assert_eq!(totals(&(table.copy()?, table)), (6400, 1600));
    Ok(())
}

#[test]
fn a_view_bears_its_whole_storage_and_is_flagged_unless_others_view_the_rest() -> Result<()> {
    let fused = zeros(&[8, 30]);
    let [q, k, v] = [0, 10, 20].map(|start| fused.narrow(1, start, 10).unwrap());
    assert_eq!(totals(&q), (960, 80));
    assert_eq!(notes(&q.footprint()), [("", NoteKind::View)]);
    let all = (q, k, v).footprint();
    assert_eq!((all.measured_bytes(), all.parameters()), (960, 240));
    assert_eq!(
        notes(&all),
        [("1", NoteKind::Shared), ("2", NoteKind::Shared)]
    );

    assert_eq!(totals(&zeros(&[4]).broadcast_as((1000, 4))?), (16, 4));
    assert_eq!(totals(&fused.narrow(0, 0, 0)?), (960, 0));
    assert_eq!(totals(&zeros(&[])), (4, 1));
    Ok(())
}

#[test]
fn parameters_are_the_distinct_elements_that_views_reach() -> Result<()> {
    // Each element is its own index, so reading a view tells which it reaches.
    let source = Tensor::arange(0_u32, 120, CPU)?.reshape((4, 5, 6))?;
    let mut views = vec![source.unfold(2, 3, 2)?, source.unfold(1, 2, 3)?];
    for axis in 0..3 {
        for (start, length) in [(0, 1), (1, 2), (2, 2)] {
            let view = source.narrow(axis, start, length)?;
            views.push(view.permute((2, 0, 1))?.narrow(1, 0, 1)?);
            views.push(view.transpose(0, 2)?);
        }
    }
    for pair in views.iter().flat_map(|a| views.iter().map(move |b| [a, b])) {
        let mut reached = HashSet::new();
        for view in pair {
            reached.extend(view.flatten_all()?.to_vec1::<u32>()?);
        }
        assert_eq!(
            pair.footprint().parameters(),
            reached.len() as u64,
            "{pair:?}"
        );
    }
    Ok(())
}

#[test]
fn an_autograd_graph_is_flagged_as_unmeasured() -> Result<()> {
    let weights = Var::zeros(1000, DType::F32, CPU)?;
    let loss = weights.sqr()?.sum_all()?;
    let gradients = loss.backward()?;
    let tree = (weights.clone(), loss.detach(), loss.copy()?).footprint();
    assert_eq!(notes(&tree), [("2", NoteKind::Graph)]);
    assert_eq!(tree.unmeasured().len(), 1);
    assert_eq!(totals(&gradients), (4000, 0));
    Ok(())
}

#[test]
fn quantised_tensors_weigh_their_blocks() -> Result<()> {
    // ggml's formats: 32 weights in 18 or 34 bytes, and 256 in 144.
    let formats = [
        (GgmlDType::Q4_0, "q4_0", 32 * 18),
        (GgmlDType::Q8_0, "q8_0", 32 * 34),
        (GgmlDType::Q4K, "q4k", 4 * 144),
    ];
    for (format, name, bytes) in formats {
        let product = QMatMul::from_qtensor(QTensor::quantize(&zeros(&[4, 256]), format)?)?;
        let tree = (product.clone(), product).footprint();
        assert_eq!((tree.measured_bytes(), tree.parameters()), (bytes, 1024));
        assert_eq!(tree.parts[0].dtype, name);
        assert_eq!(
            notes(&tree),
            [("0", NoteKind::LowerBound), ("1", NoteKind::Shared)]
        );
    }
    Ok(())
}

#[test]
fn layers_weigh_what_their_variables_do() -> Result<()> {
    let variables = VarMap::new();
    let vb = VarBuilder::from_varmap(&variables, DType::F16, CPU);
    let convolutions = (
        candle_nn::conv1d(2, 3, 5, Default::default(), vb.pp("a"))?,
        candle_nn::conv2d(2, 3, 5, Default::default(), vb.pp("b"))?,
        candle_nn::conv_transpose1d(2, 3, 5, Default::default(), vb.pp("c"))?,
        candle_nn::conv_transpose2d(2, 3, 5, Default::default(), vb.pp("d"))?,
    );
    let norms = (
        candle_nn::layer_norm(7, 1e-5, vb.pp("e"))?,
        candle_nn::rms_norm(7, 1e-5, vb.pp("f"))?,
        candle_nn::batch_norm(7, 1e-5, vb.pp("g"))?,
        candle_nn::prelu(Some(7), vb.pp("h"))?,
    );
    let elements: usize = variables
        .all_vars()
        .iter()
        .map(|var| var.elem_count())
        .sum();
    let elements = elements as u64;
    assert_eq!(totals(&variables), (2 * elements, elements));
    let layers = (convolutions, norms);
    // The running mean and variance are no parameters.
    assert_eq!(totals(&layers), (2 * elements, elements - 14));
    assert_eq!(totals(&(&layers, &variables)).0, 2 * elements);

    let private = (candle_nn::group_norm(1, 4, 1e-5, vb.pp("i"))?, zeros(&[1])).footprint();
    assert_eq!(notes(&private), [("0", NoteKind::Unmeasured)]);
    assert_eq!(private.measured_bytes(), 4);
    Ok(())
}

#[test]
fn caches_weigh_their_whole_buffers_and_have_no_parameters() -> Result<()> {
    let mut caches = (
        KvCache::new(1, 64),
        RotatingKvCache::new(1, 16),
        ConcatKvCache::new(1),
    );
    assert_eq!(totals(&caches), (0, 0));
    let step = || zeros(&[2, 3, 8]);
    for _ in 0..2 {
        caches.0.append(&step(), &step())?;
        caches.1.append(&step(), &step())?;
        caches.2.append(&step(), &step())?;
    }
    let per_token = 2 * (2 * 8 * 4);
    assert_eq!(totals(&caches.0), (64 * per_token, 0));
    assert_eq!(totals(&caches.1), (16 * per_token, 0));
    assert_eq!(totals(&caches.2), (6 * per_token, 0));
    Ok(())
}
