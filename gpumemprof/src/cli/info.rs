//! `gpumemprof info`.

use serde::Serialize;

use super::sheet::{Row, Sheet, UNMEASURED, size};
use super::{Outcome, PASSED, args, console};
use crate::{GpuInfo, SystemInfo, get_gpu_info, get_system_info};

const HEADINGS: [&str; 7] = [
    "GPU",
    "capability",
    "memory",
    "used",
    "busy",
    "temperature",
    "power",
];

#[derive(Serialize)]
struct Machine {
    gpumemprof_version: &'static str,
    system: SystemInfo,
    gpus: Vec<GpuInfo>,
    /// Why a device that the driver counts is not listed.
    errors: Vec<String>,
}

pub(super) fn run(arguments: &args::Info) -> Outcome {
    let mut machine = Machine {
        gpumemprof_version: env!("CARGO_PKG_VERSION"),
        system: get_system_info(),
        gpus: Vec::new(),
        errors: Vec::new(),
    };
    for ordinal in 0..machine.system.cuda_device_count {
        match get_gpu_info(ordinal) {
            Ok(gpu) => machine.gpus.push(gpu),
            Err(error) => machine.errors.push(format!("cuda:{ordinal}: {error}")),
        }
    }
    console::show(&arguments.layout, "info", &machine, &sheet(&machine))?;
    Ok(PASSED)
}

fn known(value: Option<impl ToString>, unit: &str) -> String {
    value.map_or_else(|| UNMEASURED.into(), |value| value.to_string() + unit)
}

fn sheet(machine: &Machine) -> Sheet {
    let (system, mut sheet) = (&machine.system, Sheet::default());
    let (version, platform) = (machine.gpumemprof_version, &system.platform);
    let architecture = &system.architecture;
    sheet.heading(format!("gpumemprof {version} on {platform} {architecture}"));
    let [cores, threads] = [system.cpu_count, system.cpu_count_logical].map(|n| known(n, ""));
    sheet.paragraph(format!("Processor: {cores} cores, {threads} threads"));
    let limit = match system.container_memory_limit {
        None => String::new(),
        limit => format!("; the container's limit is {}", size(limit)),
    };
    let [total, available] = [system.memory_total, system.memory_available].map(size);
    sheet.paragraph(format!("Memory: {total}, {available} available{limit}"));
    sheet.paragraph(match &system.cuda_unavailable_reason {
        Some(reason) => reason.clone(),
        None => format!(
            "CUDA: driver for {}, cuDNN {}",
            known(system.cuda_version.as_ref(), ""),
            known(system.cudnn_version.as_ref(), "")
        ),
    });
    if system.rocm_available {
        sheet.paragraph(format!("ROCm: {}", known(system.rocm_version.as_ref(), "")));
    }
    if system.mps_available {
        sheet.paragraph("Metal: available");
    }
    sheet.table(&HEADINGS, machine.gpus.iter().map(row), usize::MAX);
    sheet.warnings(machine.errors.iter().cloned(), usize::MAX);
    sheet
}

fn row(gpu: &GpuInfo) -> Row {
    let (smi, (major, minor)) = (gpu.nvidia_smi_info.as_ref(), gpu.device_capability);
    Row {
        name: format!("cuda:{} {}", gpu.device_id, gpu.device_name),
        cells: vec![
            format!("{major}.{minor}"),
            size(Some(gpu.total_memory)),
            size(smi.and_then(|smi| smi.memory_used)),
            known(smi.and_then(|smi| smi.gpu_utilization_percent), "%"),
            known(smi.and_then(|smi| smi.temperature_c), " °C"),
            known(smi.and_then(|smi| smi.power_draw_w).map(f64::round), " W"),
        ],
        is_alarming: false,
    }
}
