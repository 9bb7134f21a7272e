// A Vulkan layer that makes Mesa's software GPU pass for a card with a budget. Memory type 0 is
// the card's, and type 1 the host's. It serves one instance and one device.
#include <string.h>
#include <vulkan/vk_layer.h>

enum { MB = 1 << 20, BUDGET = 100 * MB, DRIVERS_OWN = 7 * MB };

static VkInstance instance;
static VkDevice device;
static PFN_vkGetInstanceProcAddr next_of_instance;
static PFN_vkGetDeviceProcAddr next_of_device;
static VkDeviceSize usage = DRIVERS_OWN;

// Once an instance is made, looking these up would start from the top of the chain again.
static PFN_vkGetPhysicalDeviceProperties next_properties;

static VkResult CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *callbacks, VkInstance *made) {
    VkLayerInstanceCreateInfo *chain = (void *)info->pNext;
    while (chain->sType != VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO || chain->function != VK_LAYER_LINK_INFO)
        chain = (void *)chain->pNext;
    next_of_instance = chain->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    chain->u.pLayerInfo = chain->u.pLayerInfo->pNext;
    VkResult result = ((PFN_vkCreateInstance)next_of_instance(NULL, "vkCreateInstance"))(info, callbacks, made);
    instance = *made;
    next_properties = (void *)next_of_instance(instance, "vkGetPhysicalDeviceProperties");
    return result;
}

static VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info, const VkAllocationCallbacks *callbacks, VkDevice *made) {
    VkLayerDeviceCreateInfo *chain = (void *)info->pNext;
    while (chain->sType != VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO || chain->function != VK_LAYER_LINK_INFO)
        chain = (void *)chain->pNext;
    PFN_vkCreateDevice create = (void *)chain->u.pLayerInfo->pfnNextGetInstanceProcAddr(instance, "vkCreateDevice");
    next_of_device = chain->u.pLayerInfo->pfnNextGetDeviceProcAddr;
    chain->u.pLayerInfo = chain->u.pLayerInfo->pNext;
    VkResult result = create(physical, info, callbacks, made);
    device = *made;
    return result;
}

static void GetPhysicalDeviceProperties(VkPhysicalDevice physical, VkPhysicalDeviceProperties *properties) {
    next_properties(physical, properties);
    properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

static void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties *memory) {
    *memory = (VkPhysicalDeviceMemoryProperties){
        .memoryTypeCount = 2,
        .memoryTypes = {{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 1}, {VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT, 0}},
        .memoryHeapCount = 2,
        .memoryHeaps = {{1000 * MB, 0}, {128 * MB, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}},
    };
}

static void GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties2 *memory) {
    GetPhysicalDeviceMemoryProperties(physical, &memory->memoryProperties);
    VkPhysicalDeviceMemoryBudgetPropertiesEXT *heaps = memory->pNext;
    if (heaps && heaps->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT) {
        heaps->heapBudget[0] = 900 * MB;
        heaps->heapBudget[1] = BUDGET;
        heaps->heapUsage[0] = 300 * MB;
        heaps->heapUsage[1] = usage;
    }
}

static VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice physical, const char *layer, uint32_t *count, VkExtensionProperties *all) {
    if (all)
        *all = (VkExtensionProperties){VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, 1};
    *count = 1;
    return VK_SUCCESS;
}

// The tests free nothing on this card.
static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory) {
    VkDeviceSize on_card = info->memoryTypeIndex == 0 ? info->allocationSize : 0;
    if (usage + on_card > BUDGET)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    usage += on_card;
    VkMemoryAllocateInfo real = *info;
    real.memoryTypeIndex = 0;
    return ((PFN_vkAllocateMemory)next_of_device(device, "vkAllocateMemory"))(device, &real, callbacks, memory);
}

#define OFFER(function) if (!strcmp(name, "vk" #function)) return (PFN_vkVoidFunction)function

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    OFFER(GetDeviceProcAddr);
    OFFER(AllocateMemory);
    return next_of_device(device, name);
}

static PFN_vkVoidFunction GetInstanceProcAddr(VkInstance instance, const char *name) {
    OFFER(GetInstanceProcAddr);
    OFFER(GetDeviceProcAddr);
    OFFER(CreateInstance);
    OFFER(CreateDevice);
    OFFER(GetPhysicalDeviceProperties);
    OFFER(GetPhysicalDeviceMemoryProperties);
    OFFER(GetPhysicalDeviceMemoryProperties2);
    OFFER(EnumerateDeviceExtensionProperties);
    return next_of_instance ? next_of_instance(instance, name) : NULL;
}

// The loader finds these by `dlsym`, and must not be given the profiler's hooks in their place.
PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) { return GetInstanceProcAddr(instance, name); }
PFN_vkVoidFunction vkGetDeviceProcAddr(VkDevice device, const char *name) { return GetDeviceProcAddr(device, name); }
