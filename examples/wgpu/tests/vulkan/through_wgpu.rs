//! Beside wgpu's own account of its allocator.

use gpumemprof_tests::{KB, isolated};

use crate::{gpu, levels};

#[test]
fn the_figures_equal_wgpus_allocator_report() {
    isolated(|| {
        let adapter =
            pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default()))
                .unwrap();
        let (device, _queue) =
            pollster::block_on(adapter.request_device(&Default::default())).unwrap();
        let assert_equal = || {
            device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
            let report = device.generate_allocator_report().unwrap();
            assert_eq!(
                levels(gpu()),
                (report.total_allocated_bytes, report.total_reserved_bytes)
            );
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
