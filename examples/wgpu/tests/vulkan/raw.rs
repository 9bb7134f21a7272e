//! Vulkan through ash.
#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "each is one call with live handles"
)]

use ash::vk;

pub struct Raw {
    _entry: ash::Entry,
    instance: ash::Instance,
    pub device: ash::Device,
}

impl Raw {
    pub fn open() -> Self {
        let entry = unsafe { ash::Entry::load() }.unwrap();
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
        let extensions = [ash::ext::debug_utils::NAME.as_ptr()];
        let info = vk::InstanceCreateInfo::default()
            .application_info(&application)
            .enabled_extension_names(&extensions);
        let instance = unsafe { entry.create_instance(&info, None) }.unwrap();
        let physical = unsafe { instance.enumerate_physical_devices() }.unwrap()[0];
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
        let device = unsafe { instance.create_device(physical, &info, None) }.unwrap();
        Self {
            _entry: entry,
            instance,
            device,
        }
    }

    pub fn allocate(&self, bytes: u64, memory_type: u32) -> Result<vk::DeviceMemory, vk::Result> {
        let info = vk::MemoryAllocateInfo::default()
            .allocation_size(bytes)
            .memory_type_index(memory_type);
        unsafe { self.device.allocate_memory(&info, None) }
    }

    pub fn free(&self, memory: vk::DeviceMemory) {
        unsafe { self.device.free_memory(memory, None) }
    }

    pub fn unbound_buffer(&self, bytes: u64) -> vk::Buffer {
        let info = vk::BufferCreateInfo::default()
            .size(bytes)
            .usage(vk::BufferUsageFlags::TRANSFER_DST);
        unsafe { self.device.create_buffer(&info, None) }.unwrap()
    }

    pub fn bind(&self, buffer: vk::Buffer, memory: vk::DeviceMemory, offset: u64) -> vk::Buffer {
        unsafe { self.device.bind_buffer_memory(buffer, memory, offset) }.unwrap();
        buffer
    }

    pub fn buffer(&self, bytes: u64, memory: vk::DeviceMemory, offset: u64) -> vk::Buffer {
        self.bind(self.unbound_buffer(bytes), memory, offset)
    }

    pub fn destroy(&self, buffer: vk::Buffer) {
        unsafe { self.device.destroy_buffer(buffer, None) }
    }

    /// Of four bytes a pixel, bound by the newer function.
    pub fn image(&self, side: u32, memory: vk::DeviceMemory, offset: u64) -> vk::Image {
        let info = vk::ImageCreateInfo::default()
            .image_type(vk::ImageType::TYPE_2D)
            .format(vk::Format::R8G8B8A8_UNORM)
            .extent(vk::Extent3D {
                width: side,
                height: side,
                depth: 1,
            })
            .mip_levels(1)
            .array_layers(1)
            .samples(vk::SampleCountFlags::TYPE_1)
            .usage(vk::ImageUsageFlags::TRANSFER_DST);
        let image = unsafe { self.device.create_image(&info, None) }.unwrap();
        let place = vk::BindImageMemoryInfo::default()
            .image(image)
            .memory(memory)
            .memory_offset(offset);
        unsafe { self.device.bind_image_memory2(&[place]) }.unwrap();
        image
    }

    pub fn destroy_image(&self, image: vk::Image) {
        unsafe { self.device.destroy_image(image, None) }
    }

    pub fn name(&self, buffer: vk::Buffer, name: &str) {
        let name = std::ffi::CString::new(name).unwrap();
        let info = vk::DebugUtilsObjectNameInfoEXT::default()
            .object_handle(buffer)
            .object_name(&name);
        let utils = ash::ext::debug_utils::Device::new(&self.instance, &self.device);
        unsafe { utils.set_debug_utils_object_name(&info) }.unwrap();
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        unsafe {
            self.device.destroy_device(None);
            self.instance.destroy_instance(None);
        }
    }
}
