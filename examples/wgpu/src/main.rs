//! Smooths a signal on the GPU, frame by frame. Its only annotation is on `main`.

use anyhow::{Result, ensure};
use wgpu::{Buffer, BufferUsages, ComputePipeline, Device, Queue};

const FRAMES: usize = 40;
const SAMPLES: u32 = 1 << 18;
const BYTES: u64 = 4 * SAMPLES as u64;
const SHADER: &str = "
    @group(0) @binding(0) var<storage, read> signal: array<f32>;
    @group(0) @binding(1) var<storage, read_write> smoothed: array<f32>;

    @compute @workgroup_size(64)
    fn main(@builtin(global_invocation_id) id: vec3<u32>) {
        smoothed[id.x] = (signal[id.x] + signal[(id.x + 1) % arrayLength(&signal)]) / 2;
    }";

#[gpumemprof::main]
fn main() -> Result<()> {
    let flags: Vec<String> = std::env::args().skip(1).collect();
    let leaks = flags == ["--leak"];
    ensure!(leaks || flags.is_empty(), "usage: smooth [--leak]");
    let gpu = Gpu::open()?;
    let mut frames = vec![gpu.buffer("signal")];
    for _ in 0..FRAMES {
        let next = gpu.smooth(&frames[frames.len() - 1])?;
        if !leaks {
            frames.clear();
        }
        frames.push(next);
    }
    println!("Smoothed {FRAMES} frames.");
    Ok(())
}

struct Gpu {
    device: Device,
    queue: Queue,
    pipeline: ComputePipeline,
}

impl Gpu {
    fn open() -> Result<Self> {
        let instance = wgpu::Instance::default();
        let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
        let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
        let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(SHADER.into()),
        });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &module,
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        Ok(Self {
            device,
            queue,
            pipeline,
        })
    }

    fn buffer(&self, label: &str) -> Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some(label),
            size: BYTES,
            usage: BufferUsages::STORAGE,
            mapped_at_creation: false,
        })
    }

    fn smooth(&self, signal: &Buffer) -> Result<Buffer> {
        let smoothed = self.buffer("frame");
        let entries = [(0, signal), (1, &smoothed)].map(|(binding, buffer)| wgpu::BindGroupEntry {
            binding,
            resource: buffer.as_entire_binding(),
        });
        let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.pipeline.get_bind_group_layout(0),
            entries: &entries,
        });
        let mut commands = self.device.create_command_encoder(&Default::default());
        let mut pass = commands.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(SAMPLES / 64, 1, 1);
        drop(pass);
        self.queue.submit([commands.finish()]);
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        Ok(smoothed)
    }
}
