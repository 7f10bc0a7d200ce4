workspace(name = "voxgrad")
