//! Beside wgpu's own account of its allocator.

use std::collections::BTreeMap;

use gpumemprof::Profiler;
use gpumemprof_tests::{KB, isolated};

use crate::{gpu, levels};

/// Where each live block ends within its memory, and its size.
fn live_blocks(profiler: &Profiler) -> Vec<(u64, u64)> {
    let history = &serde_json::json!(profiler.get_summary())["timeline"]["block_histories"][0];
    let (mut blocks, mut segments) = (BTreeMap::new(), BTreeMap::new());
    for event in history["events"].as_array().unwrap() {
        let [address, bytes] = ["address", "bytes"].map(|key| event[key].as_u64().unwrap());
        match event["action"].as_str().unwrap() {
            "alloc" => blocks.insert(address, bytes),
            "free" => blocks.remove(&address),
            "segment_alloc" => segments.insert(address, bytes),
            _ => segments.remove(&address),
        };
    }
    let place = |(address, bytes): (u64, u64)| {
        let (start, _) = segments.range(..=address).next_back().unwrap();
        (address + bytes - start, bytes)
    };
    blocks.into_iter().map(place).collect()
}

#[test]
fn the_figures_equal_wgpus_allocator_report() {
    isolated(|| {
        let profiler = Profiler::builder().timeline(true).build();
        let adapter =
            pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default()))
                .unwrap();
        let (device, _queue) =
            pollster::block_on(adapter.request_device(&Default::default())).unwrap();
        let assert_equal = || {
            device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
            let report = device.generate_allocator_report().unwrap();
            let theirs = report.allocations.iter();
            let mut theirs: Vec<_> = theirs.map(|it| (it.offset + it.size, it.size)).collect();
            let mut ours = live_blocks(&profiler);
            theirs.sort_unstable();
            ours.sort_unstable();
            assert_eq!(ours.len(), theirs.len());
            // wgpu counts the padding that aligns a block as a part of it.
            let mut padding = 0;
            for (ours, theirs) in ours.iter().zip(&theirs) {
                assert_eq!(ours.0, theirs.0);
                assert!(
                    (ours.1..ours.1 + 256).contains(&theirs.1),
                    "{ours:?} {theirs:?}"
                );
                padding += theirs.1 - ours.1;
            }
            let expected = (
                report.total_allocated_bytes - padding,
                report.total_reserved_bytes,
            );
            assert_eq!(levels(gpu()), expected);
            report.total_allocated_bytes
        };
        let buffer = |size| {
            device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size,
                usage: wgpu::BufferUsages::STORAGE,
                mapped_at_creation: false,
            })
        };
        let texture = |side| {
            device.create_texture(&wgpu::TextureDescriptor {
                label: None,
                size: wgpu::Extent3d {
                    width: side,
                    height: side,
                    depth_or_array_layers: 1,
                },
                mip_level_count: 3,
                sample_count: 1,
                dimension: wgpu::TextureDimension::D2,
                format: wgpu::TextureFormat::Rgba8Unorm,
                usage: wgpu::TextureUsages::TEXTURE_BINDING,
                view_formats: &[],
                texture_binding_view_dimension: None,
            })
        };
        let empty = assert_equal();
        let mut buffers: Vec<_> = (1..60).map(|at| buffer(at * at * 3 * KB + 4)).collect();
        let textures = [100, 333, 1024].map(texture);
        assert!(assert_equal() > empty + (200 << 20));
        buffers.retain(|it| it.size() % 2048 == 4);
        assert_equal();
        drop((buffers, textures));
        assert_eq!(assert_equal(), empty);
    });
}
