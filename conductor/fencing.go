package conductor

func (s *services) addFencing() {}
