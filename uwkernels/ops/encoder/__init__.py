"""The first layer of a frozen spiking network: from images to packed spikes in one kernel."""
