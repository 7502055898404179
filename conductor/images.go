package conductor

func (s *services) addImages() {}
