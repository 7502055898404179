package conductor

func (s *services) addSnapshots() {}
