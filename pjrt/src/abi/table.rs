//! The table of functions that the caller is given.

use std::ffi::c_void;
use std::sync::OnceLock;

use super::errors::PjrtError;
use super::values::Header;
use super::{buffers, client, devices, errors, executables};

type Function = unsafe extern "C" fn(*mut c_void) -> Option<Box<PjrtError>>;

const VERSION: [i32; 2] = [0, 114];
const FUNCTIONS_OF_THAT_VERSION: usize = 138;
const SHARDINGS_EXTENSION: i32 = 19;

/// Each with its place in the table, and the name that PJRT has for it. All the others answer that they are not implemented.
const FUNCTIONS: &[(usize, Function)] = &[
    (0, errors::destroy),                       // Error_Destroy
    (1, errors::message),                       // Error_Message
    (2, errors::code),                          // Error_GetCode
    (3, errors::nothing_to_do),                 // Plugin_Initialize
    (4, client::plugin_attributes),             // Plugin_Attributes
    (5, errors::nothing_to_do),                 // Event_Destroy
    (6, errors::is_ready),                      // Event_IsReady
    (7, errors::nothing_to_do),                 // Event_Error
    (8, errors::nothing_to_do),                 // Event_Await
    (9, errors::on_ready),                      // Event_OnReady
    (10, client::create),                       // Client_Create
    (11, errors::nothing_to_do),                // Client_Destroy
    (12, client::platform_name),                // Client_PlatformName
    (13, devices::zero),                        // Client_ProcessIndex
    (14, client::platform_version),             // Client_PlatformVersion
    (15, client::devices),                      // Client_Devices
    (16, client::devices),                      // Client_AddressableDevices
    (17, client::look_up_device),               // Client_LookupDevice
    (18, client::look_up_device),               // Client_LookupAddressableDevice
    (19, client::memories),                     // Client_AddressableMemories
    (20, executables::compile),                 // Client_Compile
    (21, client::default_assignment),           // Client_DefaultDeviceAssignment
    (22, buffers::from_host),                   // Client_BufferFromHostBuffer
    (23, devices::id),                          // DeviceDescription_Id
    (24, devices::zero),                        // DeviceDescription_ProcessIndex
    (25, devices::attributes_of_description),   // DeviceDescription_Attributes
    (26, devices::kind),                        // DeviceDescription_Kind
    (27, devices::to_string),                   // DeviceDescription_DebugString
    (28, devices::to_string),                   // DeviceDescription_ToString
    (29, devices::as_description),              // Device_GetDescription
    (30, devices::is_addressable),              // Device_IsAddressable
    (31, devices::id),                          // Device_LocalHardwareId
    (32, devices::memories),                    // Device_AddressableMemories
    (33, devices::default_memory),              // Device_DefaultMemory
    (34, devices::statistics),                  // Device_MemoryStats
    (35, devices::memory_id),                   // Memory_Id
    (36, devices::memory_kind),                 // Memory_Kind
    (37, devices::memory_to_string),            // Memory_DebugString
    (38, devices::memory_to_string),            // Memory_ToString
    (39, devices::devices_of_memory),           // Memory_AddressableByDevices
    (40, executables::destroy),                 // Executable_Destroy
    (41, executables::name),                    // Executable_Name
    (42, executables::replicas),                // Executable_NumReplicas
    (43, executables::partitions),              // Executable_NumPartitions
    (44, executables::result_count),            // Executable_NumOutputs
    (45, executables::code_bytes),              // Executable_SizeOfGeneratedCodeInBytes
    (46, executables::costs),                   // Executable_GetCostAnalysis
    (47, executables::result_memory_kinds),     // Executable_OutputMemoryKinds
    (48, executables::print),                   // Executable_OptimizedProgram
    (50, executables::destroy),                 // LoadedExecutable_Destroy
    (51, executables::share),                   // LoadedExecutable_GetExecutable
    (52, executables::devices),                 // LoadedExecutable_AddressableDevices
    (53, executables::delete),                  // LoadedExecutable_Delete
    (54, executables::is_deleted),              // LoadedExecutable_IsDeleted
    (55, executables::execute),                 // LoadedExecutable_Execute
    (57, executables::fingerprint),             // LoadedExecutable_Fingerprint
    (58, buffers::destroy),                     // Buffer_Destroy
    (59, buffers::element),                     // Buffer_ElementType
    (60, buffers::dims),                        // Buffer_Dimensions
    (61, buffers::dims),                        // Buffer_UnpaddedDimensions
    (62, buffers::dynamic_dims),                // Buffer_DynamicDimensionIndices
    (63, buffers::layout),                      // Buffer_GetMemoryLayout
    (64, buffers::bytes_on_device),             // Buffer_OnDeviceSizeInBytes
    (65, buffers::device),                      // Buffer_Device
    (66, buffers::memory),                      // Buffer_Memory
    (67, buffers::delete),                      // Buffer_Delete
    (68, buffers::is_deleted),                  // Buffer_IsDeleted
    (69, buffers::copy_to_device),              // Buffer_CopyToDevice
    (70, buffers::to_host),                     // Buffer_ToHostBuffer
    (71, buffers::is_on_cpu),                   // Buffer_IsOnCpu
    (72, buffers::ready_event),                 // Buffer_ReadyEvent
    (73, buffers::address),                     // Buffer_UnsafePointer
    (90, executables::result_elements),         // Executable_OutputElementTypes
    (91, executables::result_dims),             // Executable_OutputDimensions
    (92, buffers::copy_to_memory),              // Buffer_CopyToMemory
    (94, executables::fingerprint),             // Executable_Fingerprint
    (96, executables::sizes),                   // Executable_GetCompiledMemoryStats
    (97, devices::zero),                        // Memory_Kind_Id
    (98, errors::no_context),                   // ExecuteContext_Create
    (99, errors::nothing_to_do),                // ExecuteContext_Destroy
    (112, buffers::uninitialised),              // Client_CreateUninitializedBuffer
    (117, executables::assignment),             // LoadedExecutable_GetDeviceAssignment
    (128, devices::attributes),                 // Device_GetAttributes
    (130, executables::logical_ids),            // LoadedExecutable_AddressableDeviceLogicalIds
    (132, errors::nothing_to_do),               // Error_ForEachPayload
    (134, executables::parameter_memory_kinds), // Executable_ParameterMemoryKinds
];

#[repr(C)]
struct Table {
    header: Header,
    header_of_the_version: Header,
    version: [i32; 2],
    functions: [Function; FUNCTIONS_OF_THAT_VERSION],
}

// SAFETY: its one pointer leads to a constant.
unsafe impl Send for Table {}
unsafe impl Sync for Table {}

#[repr(C)]
struct Extension {
    size: usize,
    kind: i32,
    next: usize,
    functions: [Function; 2],
}

/// JAX cannot run a sharded program without it.
static SHARDINGS: Extension = Extension {
    size: size_of::<Extension>(),
    kind: SHARDINGS_EXTENSION,
    next: 0,
    functions: [executables::parameter_shardings, executables::result_shardings],
};

pub fn table() -> *const c_void {
    static TABLE: OnceLock<Table> = OnceLock::new();
    let table = TABLE.get_or_init(|| {
        let mut functions = [errors::unimplemented as Function; FUNCTIONS_OF_THAT_VERSION];
        FUNCTIONS.iter().for_each(|&(place, function)| functions[place] = function);
        let header = Header::of::<Table>().with_extensions((&raw const SHARDINGS).cast());
        Table { header, header_of_the_version: Header::of::<(Header, [i32; 2])>(), version: VERSION, functions }
    });
    std::ptr::from_ref(table).cast()
}
