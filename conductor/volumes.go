package conductor

func (s *services) addVolumes() {}
