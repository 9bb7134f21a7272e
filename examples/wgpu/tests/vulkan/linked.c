// A library that is linked to the loader, and calls its exports.
#include <vulkan/vulkan.h>

int allocate_one_megabyte(void) {
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    VkDeviceMemory memory;
    uint32_t count = 1;
    float priority = 1;
    VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &priority};
    return vkCreateInstance(&(VkInstanceCreateInfo){VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO}, NULL, &instance)
        || vkEnumeratePhysicalDevices(instance, &count, &physical)
        || vkCreateDevice(physical, &(VkDeviceCreateInfo){VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue}, NULL, &device)
        || vkAllocateMemory(device, &(VkMemoryAllocateInfo){VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .allocationSize = 1 << 20}, NULL, &memory);
}
