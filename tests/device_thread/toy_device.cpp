// A device with no memory and no ops. Once it is registered, autograd starts a thread for it, as it does for a GPU.
#include <c10/core/impl/DeviceGuardImplInterface.h>

extern "C" void register_toy_device() {
  // Torch takes this type for no accelerator, so nothing else in the process tries to use it.
  constexpr auto toy = c10::DeviceType::VE;
  c10::impl::DeviceGuardImplRegistrar(toy, new c10::impl::NoOpDeviceGuardImpl<toy>);
}
